"""Where samples were taken: the ranks, threads and hosts that a reader can select."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from opanalysis.aggregate import SymbolFilter
from opanalysis.dataset import Dataset
from opanalysis.exports.html.packing import Column
from opanalysis.reports.imbalance import hosts_of_ranks, jobs_with_ranks, units_of
from opanalysis.reports.timeline import Bar
from opanalysis.reports.workers import Thread, Workers, find_workers
from opanalysis.series import Series


class Group(NamedTuple):
    """The series of one event, at one location and in one bar."""

    location: int
    bar: int
    series: list[Series]


class _Name(NamedTuple):
    short: str
    place: str = ""


class Locations:
    """A location is one combination of rank, thread and host. A kind counts if there are several.

    The ranks must be of one job, and the threads are those that `report --imbalance` compares.
    """

    def __init__(self, profile: Dataset, *, are_apart: bool) -> None:
        kinds = _units(profile) if are_apart else {}
        self._names = {kind: names for kind, names in kinds.items() if len(names) > 1}
        self._indexes = {
            kind: {unit: index for index, unit in enumerate(names)}
            for kind, names in self._names.items()
        }
        self._numbers: dict[tuple[int, ...], int] = {}
        self._known: dict[Hashable, int] = {}

    @property
    def are_several(self) -> bool:
        return bool(self._names)

    def groups(self, bars: list[Bar], event: str) -> list[Group]:
        """Return the groups that have samples, by location and then by time."""
        found: dict[tuple[int, int], list[Series]] = defaultdict(list)
        for number, bar in enumerate(bars):
            for one in bar.series:
                if one.key.event == event:
                    found[self._of(one), number].append(one)
        return [Group(*place, found[place]) for place in sorted(found)]

    def find(self, evidence: Mapping[str, Any]) -> tuple[str, int] | None:
        """Return the kind and the index of the narrowest unit that a finding names."""
        for thread, index in self._indexes.get("thread", {}).items():
            assert isinstance(thread, Thread)
            is_named = thread.id == evidence.get("thread") and thread.rank == evidence.get("rank")
            if is_named and evidence.get("host") in (None, thread.host):
                return "thread", index
        for kind in ("rank", "host"):
            if evidence.get(kind) in self._indexes.get(kind, {}):
                return kind, self._indexes[kind][evidence[kind]]
        return None

    def unsampled(self, profile: Dataset, event: str) -> dict[str, list[int]]:
        """Return the indexes of the ranks and hosts on which an event was not sampled."""
        found = {}
        for kind in ("rank", "host"):
            sampled = set(units_of(profile, kind, event))
            indexes = self._indexes.get(kind, {})
            found[kind] = [index for unit, index in indexes.items() if unit not in sampled]
        return found

    def describe(self) -> dict[str, Any]:
        """Return each kind's units. `ofLocation` counts them from 1, and has 0 for none."""
        return {
            kind: {
                "names": [name.short for name in names.values()],
                "places": [name.place for name in names.values()],
                "ofLocation": Column([indexes[at] + 1 for indexes in self._numbers]),
            }
            for at, (kind, names) in enumerate(self._names.items())
        }

    def _of(self, series: Series) -> int:
        host, key = series.host, series.key
        where = host, key.rank, key.pid, key.thread
        if where not in self._known:
            units = {"rank": key.rank, "thread": where, "host": host}
            indexes = tuple(known.get(units[kind], -1) for kind, known in self._indexes.items())
            self._known[where] = self._numbers.setdefault(indexes, len(self._numbers))
        return self._known[where]


def _units(profile: Dataset) -> dict[str, dict[Hashable, _Name]]:
    has_hosts = len(profile.coverage.hosts) > 1
    found: dict[str, dict[Hashable, _Name]] = {}
    if jobs_with_ranks(profile) == 1:
        hosts: Mapping[Any, str] = hosts_of_ranks(profile) if has_hosts else {}
        found["rank"] = {
            rank: _Name(f"rank {rank}", f"on {hosts[rank]}" if rank in hosts else "")
            for rank in units_of(profile, "rank")
        }
    if any(one.key.thread is not None for one in profile.series):
        workers = find_workers(profile, SymbolFilter(), inclusive=False)
        found["thread"] = {one: _thread_name(one, workers, has_hosts) for one in workers.series}
    return found | {"host": {host: _Name(str(host)) for host in units_of(profile, "host")}}


def _thread_name(thread: Thread, workers: Workers, has_hosts: bool) -> _Name:
    name = workers.name_of(thread)
    words = (
        name and f"({name})",
        thread.rank is not None and f"of rank {thread.rank}",
        has_hosts and thread.host and f"on {thread.host}",
    )
    return _Name(f"thread {thread.id}", " ".join(word for word in words if word))
