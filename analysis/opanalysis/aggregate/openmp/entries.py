"""Reads from one process's stacks who entered each region, and which threads only ran one."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from opanalysis.aggregate.openmp.runtime import Symbols, is_fork, is_system
from opanalysis.stacks import is_openmp_runtime
from opcore.model.crossings import crossings, frames_between
from opcore.model.frames import Frame
from opcore.model.stacks import WHOLE, Stacks

Frames = tuple[Frame, ...]


class Entry(NamedTuple):
    """The way to a `call` of the runtime, from the node or root `first`.

    In a worker's stack, that is the `outer` region. Frames are fetched only as far as they are
    needed, since a recursive program may have very many ways, all of them long.
    """

    root: int
    outer: Hashable | None
    first: int
    call: int


class Crossings:
    """The nodes at which stacks go into the runtime, and those at which they come out again."""

    def __init__(self, stacks: Stacks, symbols: Symbols) -> None:
        self._stacks, self._symbols = stacks, symbols
        self._found = crossings(stacks, is_openmp_runtime)
        self._is_worker: dict[int, bool] = {}

    def calls(self) -> Iterator[tuple[int, Frame, int]]:
        """Yield each call of the runtime: its node, the caller's frame, and its samples."""
        for node, (_, caller, frame, samples) in self._found.items():
            if caller and is_openmp_runtime(frame[0]):
                yield node, caller, samples

    def bodies(self) -> Iterator[tuple[int, int, Frame]]:
        """Yield each region or task that the runtime ran: its node, the runtime's, its frame."""
        for node, (call, _, frame, _) in self._found.items():
            if not (is_openmp_runtime(frame[0]) or is_system(frame[0])):
                yield node, call, frame

    def is_fork(self, call: int) -> bool:
        return is_fork(self._symbols.name(self._found[call][2]))

    def is_worker(self, call: int) -> bool:
        """Whether the runtime's frame at this node is the start of a thread of its own."""
        if call not in self._is_worker:
            before, caller, _, _ = self._found[call]
            self._is_worker[call] = (
                before == WHOLE
                and (caller is None or is_system(caller[0]))
                and not self.is_fork(call)
                and all(is_system(code) for code, _ in self.frames(WHOLE, call))
            )
        return self._is_worker[call]

    def frames(self, first: int, node: int, limit: int = -1) -> Frames:
        return frames_between(self._stacks, first, node, limit)

    def outwards(self, call: int) -> list[int]:
        """Return a call of the runtime and the crossings before it, which alternate."""
        nodes = [call]
        while (before := self._found[nodes[-1]][0]) >= 0:
            nodes.append(before)
        return nodes

    def entry(self, call: int) -> Entry:
        *inner, first = self.outwards(call)
        root = self._found[first][0]
        if inner and self.is_worker(first):
            outer = self._symbols.function(self._found[inner[-1]][2])
            return Entry(root, outer, inner[-1], call)
        return Entry(root, None, root, call)

    def frame(self, node: int) -> Frame:
        return self._found[node][2]

    def samples(self, node: int) -> int:
        return self._found[node][3]

    def caller(self, node: int) -> Frame | None:
        return self._found[node][1]


class Entries:
    """What stacks tell of regions. A region goes by the function that the runtime calls for it.

    `sites` has the frames that called the runtime for each region, and `by_site` the samples of
    all that led to such a frame. Those include the time that the thread waited for its team.
    `within` has, for each task, the regions in which workers ran it. `forked` has what the runtime
    ran right under each site, and `runtime` the runtime's frames between the two, by how often they
    were seen. `on_workers` has the runtime's frames and the region's own in a worker's stack.
    """

    def __init__(self, stacks: Stacks, symbols: Symbols) -> None:
        self.sites: dict[Hashable, dict[Frame, None]] = defaultdict(dict)
        self.by_site: dict[Frame, Counter[Entry]] = defaultdict(Counter)
        self.within: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)
        self.forked: dict[Frame, dict[Hashable, Frame]] = defaultdict(dict)
        self.runtime: dict[Hashable, Counter[Frames]] = defaultdict(Counter)
        self.on_workers: dict[Hashable, tuple[Frames, Frame]] = {}
        self.worker_samples: Counter[Hashable] = Counter()
        found = Crossings(stacks, symbols)
        self.frames = found.frames
        for node, call, body in found.bodies():
            region = symbols.function(body)
            if not found.is_worker(call):
                self._add(found, symbols, node, call)
                continue
            self.worker_samples[region] += found.samples(node)
            if region not in self.on_workers:
                self.on_workers[region] = found.frames(call, node), body
        wanted = {site for sites in self.sites.values() for site in sites}
        for call, site, samples in found.calls():
            if site in wanted:
                self.by_site[site][found.entry(call)] += samples

    def _add(self, found: Crossings, symbols: Symbols, node: int, call: int) -> None:
        """Note a region that a thread ran because it had called the runtime.

        A thread that waits in the runtime runs any task of its team, so the function that waits
        is not the task's caller. The task belongs to the innermost region around it.
        """
        region = symbols.function(found.frame(node))
        nodes = [node, *found.outwards(call)]
        pairs = zip(nodes[::2], nodes[1::2], strict=True)
        body, fork = next((one for one in pairs if found.is_fork(one[1])), nodes[-2:])
        if found.is_worker(fork):
            self.within[region][symbols.function(found.frame(body))] = None
            return
        site = found.caller(fork)
        # Of a truncated stack that shows no fork, it is not even known which thread it is of.
        if site is None or not (found.is_fork(fork) or found.entry(fork).root == WHOLE):
            return
        self.sites[region][site] = None
        self.runtime[region][found.frames(fork, body)] += 1
        if fork == call:
            self.forked[site][region] = found.frame(node)
