"""What was read of some of a profile's sources. Parts add up alike here and on Dask."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from opanalysis.load.coverage import Coverage
from opanalysis.load.preaggregation import Kept, PreAggregation
from opanalysis.load.selection import Selection
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opcore.errors import StoreError
from opcore.model.histogram import Histogram

_NO_SAMPLES = Histogram()


class Request(NamedTuple):
    """With no `sessions`, a time or a job is sought in all, and otherwise the default ones."""

    sessions: list[str]
    selection: Selection
    kept: Kept = None


class Failure(NamedTuple):
    """Without a `session`, the whole source is unreadable."""

    source: str
    session: str | None
    error: StoreError


class Part:
    """`fold` has the series that the selection admits.

    Whether a selection makes sense can only be judged from all sources. So `specimens` has, without
    its counts, one series of each kind that was met, and `cited` the path of each of their frames.
    `coverage` tells of the sessions that have a share in the selection, and `others` of the rest,
    which only explain an empty one.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.fold = PreAggregation(request.kept)
        self.coverage = Coverage()
        self.others = Coverage()
        self.specimens: dict[Hashable, Series] = {}
        self.cited: set[str] = set()
        self.problems: list[str] = []
        self.failures: list[Failure] = []
        self.sessions: set[str] = set()
        self.has_samples = False
        # Every host that a journal names, and those that were sampling in the selected time.
        self.known_hosts: set[str] = set()
        self.sampled_hosts: set[str] = set()
        self.selected_hosts: set[str] = set()
        self.selected_jobs: set[str | None] = set()
        # Each event, host and rank, with its application where only some images are selected.
        self._members: set[tuple[str, str | None, int | None, str | None]] = set()
        self._selected_apps: set[str | None] = {None}

    def absorb(self, other: "Part") -> None:
        """The other is left as it is."""
        for series in other.fold.series():
            self.fold.add(series)
        self.coverage.absorb(other.coverage)
        self.others.absorb(other.others)
        self.selected_hosts |= other.selected_hosts
        self.selected_jobs |= other.selected_jobs
        for kind, specimen in other.specimens.items():
            self.specimens.setdefault(kind, specimen)
        self.cited |= other.cited
        self.problems += other.problems
        self.failures += other.failures
        self.sessions |= other.sessions
        self.has_samples |= other.has_samples
        self.known_hosts |= other.known_hosts
        self.sampled_hosts |= other.sampled_hosts
        self._members |= other._members
        self._selected_apps |= other._selected_apps

    def members(self) -> set[tuple[str, str | None, int | None]]:
        """The event, host and rank of all that ran a selected program, in whichever image."""
        return {member[:3] for member in self._members if member[3] in self._selected_apps}

    def take(self, listed: list[Series]) -> list[Series]:
        """Add one session's series, and return those that are selected."""
        selection, kept = self.request.selection, self.request.kept
        for (image, key), series in {(s.image, s.key): s for s in listed}.items():
            kind = image.path, key.event, key.app, tuple([value is None for value in key])
            self.specimens.setdefault(kind, series._replace(histogram=_NO_SAMPLES, names={}))
        for store, image in referenced_images(listed):
            self.coverage.images.setdefault(image, store)
            self.cited.add(image.path)
        admitted = selection.admitted(listed)
        for series in admitted:
            self.fold.add(series)
        selected = selection.foreseen(admitted)
        self.selected_hosts |= {series.host for series in selected if series.host}
        self.selected_jobs |= {series.key.job for series in admitted}
        if kept is not None and not kept & {"host", "rank"}:
            return selected
        if selection.image:
            self._selected_apps |= {series.key.app for series in admitted}
            admitted = selection._replace(image=None).admitted(listed)
        self._members |= {
            (s.key.event, s.host, s.key.rank, s.key.app if selection.image else None)
            for s in admitted
        }
        return selected


def add_up(request: Request, parts: Iterable[Part]) -> Part:
    total = Part(request)
    for part in parts:
        total.absorb(part)
    return total
