"""The result of reading some of a profile's sources. Results merge alike here and on Dask."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from opanalysis.load.coverage import Coverage
from opanalysis.load.preaggregation import PreAggregation, RetainedFields
from opanalysis.load.selection import Selection
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opcore.errors import StoreError
from opcore.model.histogram import Histogram
from opcore.store.job_record import JobRecord

_NO_SAMPLES = Histogram()


class Request(NamedTuple):
    """What to read. Series are pre-aggregated to the `dimensions`, unless that is None.

    With no `sessions`, a time or a job is sought in all sessions, and anything else in the default
    ones.
    """

    sessions: list[str]
    selection: Selection
    dimensions: RetainedFields = None


class Failure(NamedTuple):
    """A session that could not be read. Without a `session`, the whole source is unreadable."""

    source: str
    session: str | None
    error: StoreError


class ReadResult:
    """The series that the selection admits, in `aggregated`, and what else was seen on the way.

    Whether a selection makes sense can only be judged from all sources. So `distinct_keys` has one
    series, without its counts, for each image, event, application and set of recorded dimensions
    that was read. `referenced_paths` has the images of all their frames.

    `coverage` describes the sessions that contribute to the selection. `unselected` describes the
    rest, which only serve to explain an empty selection.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.aggregated = PreAggregation(request.dimensions)
        self.coverage = Coverage()
        self.unselected = Coverage()
        self.distinct_keys: dict[Hashable, Series] = {}
        self.referenced_paths: set[str] = set()
        self.problems: list[str] = []
        self.failures: list[Failure] = []
        self.sessions: set[str] = set()
        self.has_samples = False
        # Every host that a journal names, and those that were sampling in the selected time.
        self.known_hosts: set[str] = set()
        self.sampled_hosts: set[str] = set()
        self.selected_hosts: set[str] = set()
        self.selected_jobs: set[str | None] = set()
        # Of the jobs that were looked for, selected or not.
        self.job_records: list[JobRecord] = []
        # Each event, host and rank, with its application where only some images are selected.
        self._members: set[tuple[str, str | None, int | None, str | None]] = set()
        self._selected_apps: set[str | None] = {None}

    def absorb(self, other: "ReadResult") -> None:
        """Add another result to this one, without changing the other."""
        for series in other.aggregated.series():
            self.aggregated.add(series)
        self.coverage.absorb(other.coverage)
        self.unselected.absorb(other.unselected)
        self.selected_hosts |= other.selected_hosts
        self.selected_jobs |= other.selected_jobs
        self.job_records += other.job_records
        for kind, example in other.distinct_keys.items():
            self.distinct_keys.setdefault(kind, example)
        self.referenced_paths |= other.referenced_paths
        self.problems += other.problems
        self.failures += other.failures
        self.sessions |= other.sessions
        self.has_samples |= other.has_samples
        self.known_hosts |= other.known_hosts
        self.sampled_hosts |= other.sampled_hosts
        self._members |= other._members
        self._selected_apps |= other._selected_apps

    def members(self) -> set[tuple[str, str | None, int | None]]:
        """Return the event, host and rank of all that ran a selected program, in any image."""
        return {member[:3] for member in self._members if member[3] in self._selected_apps}

    def add_series(self, listed: list[Series]) -> list[Series]:
        """Add one session's series, and return those that are selected."""
        selection, dimensions = self.request.selection, self.request.dimensions
        for (image, key), series in {(s.image, s.key): s for s in listed}.items():
            kind = (
                image.path,
                key.event,
                key.app,
                key.script,
                tuple([value is None for value in key]),
            )
            self.distinct_keys.setdefault(kind, series._replace(histogram=_NO_SAMPLES, names={}))
        for store, image in referenced_images(listed):
            self.coverage.images.setdefault(image, store)
            self.referenced_paths.add(image.path)
        admitted = selection.admitted(listed)
        for series in admitted:
            self.aggregated.add(series)
        selected = selection.foreseen(admitted)
        self.selected_hosts |= {series.host for series in selected if series.host}
        self.selected_jobs |= {series.key.job for series in admitted}
        if dimensions is not None and not dimensions & {"host", "rank"}:
            return selected
        if selection.image:
            self._selected_apps |= {series.key.app for series in admitted}
            admitted = selection._replace(image=None).admitted(listed)
        self._members |= {
            (s.key.event, s.host, s.key.rank, s.key.app if selection.image else None)
            for s in admitted
        }
        return selected


def merge_results(request: Request, results: Iterable[ReadResult]) -> ReadResult:
    total = ReadResult(request)
    for result in results:
        total.absorb(result)
    return total
