"""Finds when, and in which sessions, each image of a profile was sampled."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opanalysis.symbols.files.snapshot import Snapshot
from opcore.model.images import Image, ImageKind
from opcore.store.journal import Span


class History:
    """Indexes the series at the first query. A report from kept symbols makes none."""

    def __init__(self, selected: Sequence[Series] = (), spans: Sequence[Span] = ()) -> None:
        self._selected = selected
        self._spans = spans
        self._snapshots: dict[Image, list[Snapshot]] = {}

    @property
    def ran_here(self) -> bool:
        """Whether this host took samples. On another, the same file is often installed later."""
        return os.uname().nodename in {span.on.host for span in self._spans}

    def sampled_by_ns(self, image: Image) -> int | None:
        """Return a time by which the image had run, if it is in the profile."""
        if (end_ns := self._index[0].get(image)) is None:
            return None
        # A time slice may end well after the sampling did.
        ends = (span.end_ns for span in self._spans if span.start_ns < end_ns)
        return min(end_ns, max(ends, default=end_ns))

    def snapshots(self, image: Image) -> list[Snapshot]:
        """Return what each session in which the image ran may have kept of its sources."""
        if image not in self._snapshots:
            may_have_some = image.symbols or image.kind is ImageKind.SOURCE
            sessions = self._index[1].get(image, ()) if may_have_some else ()
            self._snapshots[image] = [Snapshot(*session, image) for session in sessions]
        return self._snapshots[image]

    @cached_property
    def _index(self) -> tuple[dict[Image, int], dict[Image, dict[tuple[str, str], None]]]:
        """The end of each image's first time slice, and its stores and sessions, without parts."""
        slices: dict[tuple[int, str, str], list[Series]] = defaultdict(list)
        for series in self._selected:
            end_ns = series.start_ns + series.duration_ns
            slices[end_ns, series.store, series.session.partition("/")[0]].append(series)
        ends: dict[Image, int] = {}
        sessions: dict[Image, dict[tuple[str, str], None]] = defaultdict(dict)
        for end_ns, store, session in sorted(slices):
            for _, image in referenced_images(slices[end_ns, store, session]):
                ends.setdefault(image, end_ns)
                sessions[image][store, session] = None
        return ends, sessions
