"""Finds the threads that share a program's work, which are those worth comparing.

A process also has helper threads, for MPI progress, a GPU or logging. Each would count as a thread
that did none of the work. A worker that missed one function must still count, so threads are chosen
by all the code that they ran, and not row by row.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from opanalysis.aggregate import Aggregation, SymbolFilter
from opanalysis.dataset import Dataset
from opanalysis.series import Series

# What a profile must keep for this, beside its hosts and ranks.
THREAD_DIMENSIONS = ("thread", "pid", "app", "symbol")
# A library with this share of a process's samples does its work, as the executable does.
_MAJOR_SHARE = 0.1
_IN_OPENMP = "OpenMP"


class Thread(NamedTuple):
    """A thread. Its id alone may come again, on another host or in a later process."""

    host: str | None
    rank: int | None
    pid: int | None
    id: int

    @property
    def process(self) -> Hashable:
        return self.host, self.rank, self.pid


class _Activity:
    """What one thread ran of one program. `compared` counts the samples that pass the filter."""

    def __init__(self) -> None:
        self.series: list[Series] = []
        self.samples = self.compared = 0
        # The samples in user space, by the path of the image and by function.
        self.functions: Counter[tuple[str, str]] = Counter()


_Threads = dict[Thread, _Activity]


class Workers(NamedTuple):
    """The threads to compare, in order and with their series. `notes` tell what is left out."""

    program: str | None
    series: dict[Thread, list[Series]]
    notes: list[str]

    def name_of(self, thread: Thread) -> str | None:
        """Return the name under which a thread has the most samples."""
        names: Counter[str | None] = Counter()
        for one in self.series[thread]:
            names[one.key.thread_name] += one.histogram.samples
        return names.most_common(1)[0][0]


def find_workers(profile: Dataset, passes: SymbolFilter, *, inclusive: bool) -> Workers:
    """Return the workers of the program whose threads have the most of the compared cost."""
    programs = _survey(profile, passes, inclusive)
    pools = {program: _pools(program, threads) for program, threads in programs.items()}
    # Where no threads have work in common, as in a pipeline, none can be told to be a helper.
    candidates = {name: pools[name] or all_ for name, all_ in programs.items() if len(all_) > 1}
    if not candidates:
        return Workers(None, {}, [])
    program = max(sorted(candidates), key=lambda name: _weight(candidates[name].values()))
    chosen, notes = candidates[program], []
    if not pools[program]:
        notes.append(f"no threads of a process of {program} share their work, so all are compared")
    if helpers := [one for thread, one in programs[program].items() if thread not in chosen]:
        notes.append(
            f"threads that share no work with the compared ones are left out: {len(helpers):,}, "
            f"with {_weight(helpers)[1]:,} samples; `--by thread,symbol` shows what they ran"
        )
    others = (one for name in programs.keys() - {program} for one in programs[name].values())
    if samples := _weight(others)[1]:
        notes.append(
            f"samples of programs other than {program} are left out: {samples:,}; "
            "--image chooses another"
        )
    if (processes := len({thread.process for thread in chosen})) > 1:
        notes.append(
            f"the threads of {processes:,} processes are compared together; "
            "--rank or --pid chooses one"
        )
    order = sorted(chosen, key=lambda one: (one.rank or 0, one.host or "", one.id, one.pid or 0))
    return Workers(program, {thread: chosen[thread].series for thread in order}, notes)


def _survey(profile: Dataset, passes: SymbolFilter, inclusive: bool) -> dict[str, _Threads]:
    programs: dict[str, _Threads] = defaultdict(lambda: defaultdict(_Activity))
    for one in profile.series:
        if one.key.thread is not None:
            thread = Thread(one.host, one.key.rank, one.key.pid, one.key.thread)
            programs[one.key.application][thread].series.append(one)
    by_function = Aggregation(profile, ["symbol"])
    filtered = Aggregation(profile, [], passes, inclusive=inclusive) if passes else None
    for activity in (one for threads in programs.values() for one in threads.values()):
        for (image, _, (function,)), (samples, _) in by_function.own(activity.series).items():
            activity.samples += samples
            if not image.kind.is_privileged:
                activity.functions[image.path, str(function)] += samples
        if filtered and inclusive:
            sums = filtered.inclusive(lambda *_: True, activity.series)
            activity.compared = sum(samples for samples, _ in sums.values())
        elif filtered:
            activity.compared = sum(both[0] for both in filtered.own(activity.series).values())
    return programs


def _weight(threads: Iterable[_Activity]) -> tuple[int, int]:
    listed = list(threads)
    return sum(one.compared for one in listed), sum(one.samples for one in listed)


def _pools(program: str, threads: _Threads) -> _Threads:
    """Return the heaviest pool of each process that has one: several threads with common work."""
    processes: dict[Hashable, _Threads] = defaultdict(dict)
    for thread, activity in threads.items():
        processes[thread.process][thread] = activity
    found: _Threads = {}
    for process in processes.values():
        if pools := [pool for pool in _connected(_work_of(program, process)) if pool[1:]]:
            heaviest = max(pools, key=lambda pool: _weight(map(threads.__getitem__, pool)))
            found |= {thread: threads[thread] for thread in heaviest}
    return found


def _work_of(program: str, process: _Threads) -> dict[Thread, set[Hashable]]:
    """Return the functions that each thread ran of the process's work, and whether in OpenMP."""
    from opanalysis.categories import category_of_image  # Other reports need not load the rules.

    by_image: Counter[str] = Counter()
    for activity in process.values():
        for (path, _), samples in activity.functions.items():
            by_image[path] += samples
    categories = {path: category_of_image(path) for path in by_image}
    runtimes = {path for path in by_image if categories[path] == "threading"}
    least = _MAJOR_SHARE * by_image.total()
    # Progress threads poll in the same functions as a thread that waits for a message.
    working = {program} | {
        path for path in by_image if by_image[path] >= least and categories[path] != "mpi"
    }
    work: dict[Thread, set[Hashable]] = {}
    for thread, activity in process.items():
        work[thread] = {place for place in activity.functions if place[0] in working}
        if any(path in runtimes or "[OpenMP " in name for path, name in activity.functions):
            work[thread].add(_IN_OPENMP)
    # The main thread is in the team even if it never waits for the others.
    if any(_IN_OPENMP in one for one in work.values()):
        for thread in work:
            if thread.id == thread.pid:
                work[thread].add(_IN_OPENMP)
    return work


def _connected(work: dict[Thread, set[Hashable]]) -> list[list[Thread]]:
    """Group the threads that have work in common, directly or through other threads."""
    groups: list[tuple[set[Hashable], list[Thread]]] = []
    for thread, own in work.items():
        common, members, apart = set(own), [thread], []
        for group in groups:
            if own.isdisjoint(group[0]):
                apart.append(group)
            else:
                common |= group[0]
                members += group[1]
        groups = [*apart, (common, members)]
    return [members for _, members in groups]
