"""Holds counts until the inspector has identified their files, so that a flush need not wait."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from opcollect import procfs
from opcollect.drain.unresolved import UnresolvedFile
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.series import SeriesKey
from opctld.flush.backlog import MAX_ROWS, rows_of

_MAX_SECONDS = 120

Counted = tuple[SeriesKey, Histogram]


def unnamed(file: UnresolvedFile) -> Image:
    return Image(os.fsdecode(file.name.removesuffix(procfs.DELETED)))


@dataclass(eq=False)
class _Waiting:
    """Counts that lack some images. `file` is their own, if that is among the `missing`."""

    series_key: SeriesKey
    histogram: Histogram
    file: UnresolvedFile | None
    missing: set[UnresolvedFile]
    since: float

    def name(self, images: Mapping[UnresolvedFile, Image]) -> None:
        if self.file and self.file in images:
            self.series_key = self.series_key._replace(image=images[self.file])
        if stacks := self.histogram.stacks:
            self.histogram.stacks = stacks.renamed(lambda image: images.get(image, image))
        self.missing -= images.keys()


class Unidentified:
    def __init__(self) -> None:
        self._waiting: list[_Waiting] = []

    def hold(
        self, series_key: SeriesKey, histogram: Histogram, file: UnresolvedFile | None
    ) -> bool:
        """Hold the counts if they or their stacks have an unresolved file. Return whether so."""
        images = (file, *(histogram.stacks.images if histogram.stacks else ()))
        if missing := {image for image in images if isinstance(image, UnresolvedFile)}:
            self._waiting.append(_Waiting(series_key, histogram, file, missing, time.monotonic()))
        return bool(missing)

    def counts(self) -> list[Counted]:
        return [(waiting.series_key, waiting.histogram) for waiting in self._waiting]

    def unresolved(self, is_wanted: Callable[[SeriesKey], bool]) -> set[int]:
        return {file.number for w in self._waiting if is_wanted(w.series_key) for file in w.missing}

    def release_answered(self, answers: Mapping[int, Image]) -> list[Counted]:
        """Apply images by the numbers of mappings, and take out the counts that lack no more."""
        for waiting in self._waiting if answers else ():
            if images := {f: answers[f.number] for f in waiting.missing if f.number in answers}:
                waiting.name(images)
        return self._release(lambda waiting: not waiting.missing, {})

    def release_overdue(self) -> list[Counted]:
        """Take out those that have waited too long, and the largest owners' beyond the bound."""
        rows: Counter[int | None] = Counter()
        for waiting in self._waiting:
            rows[waiting.series_key.owner] += rows_of(waiting.histogram)
        evicted = set()
        while rows.total() > MAX_ROWS:
            ((owner, _),) = rows.most_common(1)
            evicted.add(owner)
            del rows[owner]
        cutoff = time.monotonic() - _MAX_SECONDS
        return self._release(lambda w: w.since < cutoff or w.series_key.owner in evicted, {})

    def release_wanted(
        self, is_wanted: Callable[[SeriesKey], bool], builds: Mapping[int, str]
    ) -> list[Counted]:
        """Take these out as they are. With a file's build, a report can still name its code."""
        return self._release(lambda waiting: is_wanted(waiting.series_key), builds)

    def _release(
        self, is_due: Callable[[_Waiting], bool], builds: Mapping[int, str]
    ) -> list[Counted]:
        released, left = [], []
        for waiting in self._waiting:
            if not is_due(waiting):
                left.append(waiting)
                continue
            if missing := waiting.missing:
                waiting.name({f: unnamed(f)._replace(build=builds.get(f.number)) for f in missing})
            released.append((waiting.series_key, waiting.histogram))
        self._waiting = left
        return released
