"""The named call tree that every report and exporter of stacks reads."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import itemgetter
from typing import TypeVar

from opanalysis.aggregate.frame_table import FrameTable
from opanalysis.aggregate.openmp.chains import Caller, Callers
from opanalysis.frames import UNKNOWN_CALLERS_FRAME, Frame
from opanalysis.progress import steps
from opanalysis.series import Series
from opanalysis.stacks import has_stacks, passes_openmp, process_of
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.namedtree import NamedTree
from opcore.model.stacks import ARC, Stacks
from opcore.model.subtrees import Subtrees

NO_PARENT = -1
# A node at which stacks end, with their samples and events. A node may come again.
End = tuple[int, int, int]
_Label = TypeVar("_Label", bound=Hashable)


class CallTree:
    """The stacks of one event, with names. The table must have been made with `callers`.

    A node is an index into `parents` and `frame_numbers`. A parent comes before its children.

    Deep stacks make millions of nodes, so nothing here keeps a Python object for each. `samples`
    and `events` have only the nodes at which stacks end, and add up to the event's totals.
    Stacks that ended early, and samples that lack one, lie under a root of TRUNCATED_FRAME.
    Without `has_stacks`, each sampled function is a root. The stacks of OpenMP's workers lie under
    the callers of their region, which may leave nodes that no stack passes through.

    With `folds`, a frame that calls itself is one node, and is in `recursive`.
    `arcs` has the samples and events of imported calls, by the numbers of the two frames.
    """

    def __init__(
        self, table: FrameTable, event: str, *, folds: bool = False, with_stacks: bool | None = None
    ) -> None:
        """Make an empty tree, for `add` to fill. A caller that knows `has_stacks` may give it."""
        self.table = table
        self.event = event
        if with_stacks is None:
            with_stacks = has_stacks(s for s in table.dataset.series if s.key.event == event)
        self.has_stacks = with_stacks
        self.frames = table.frames
        self.named = NamedTree(folds=folds)
        self.parents = self.named.parents
        self.frame_numbers = self.named.frame_numbers
        self.recursive = self.named.recursive
        self.path = self.named.path
        self.samples: Counter[int] = Counter()
        self.events: Counter[int] = Counter()
        self.arcs: dict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0])
        self._chains: dict[Caller, tuple[int, ...]] = {}
        self._nodes: dict[Callers, int] = {}

    def __len__(self) -> int:
        return len(self.parents)

    def frame(self, node: int) -> Frame:
        return self.frames[self.frame_numbers[node]]

    def add(self, series: Iterable[Series]) -> None:
        """Add the stacks and counts of those series that are of the tree's event."""
        for node, samples, events in self.ends(series):
            self.samples[node] += samples
            self.events[node] += events

    def ends(self, series: Iterable[Series]) -> list[End]:
        """Add the nodes of these series, and return their counts instead of adding those too.

        Nodes keep their numbers, so adding a profile part by part splits it by time or by label.
        """
        alike: dict[tuple[Image, frozenset[tuple[int, str]], Hashable], list[Histogram]] = {}
        for one in series:
            if one.key.event == self.event:
                process = process_of(one) if self.table.regions and passes_openmp(one) else None
                key = one.image, frozenset(one.names.items()), process
                alike.setdefault(key, []).append(one.histogram)
        found: list[End] = []
        for (image, names, process), histograms in steps(alike.items(), "Naming stacks"):
            found += self._graft(image, dict(names), _sum_of(histograms), process)
        return found

    def counted(self) -> list[End]:
        """Return each node at which stacks end, in order, with their samples and events."""
        return [(node, self.samples[node], self.events[node]) for node in sorted(self.samples)]

    def part(self, ends: list[End], *, folds: bool) -> "CallTree":
        """Return a tree of only these stacks."""
        part = CallTree(self.table, self.event, folds=folds, with_stacks=self.has_stacks)
        for node, samples, events in ends:
            chains: list[list[int]] = []
            for number in reversed(self.path(node)):
                if not self.frames[number].inlined:
                    chains.append([])
                chains[-1].append(number)
            end = functools.reduce(part.named.descend, map(tuple, chains), NO_PARENT)
            part.samples[end] += samples
            part.events[end] += events
        return part

    def subtrees(self) -> Subtrees:
        return Subtrees(self.named, self.counted())

    def call_totals(self, label_of: Callable[[int, int], _Label]) -> dict[_Label, list[int]]:
        """Sum the stacks that have a call with each label, counting a recursive one once.

        `label_of` gets the numbers of the caller's frame, or NO_PARENT, and of the callee's.
        """
        return _by_label(self.subtrees().totals(label_of))

    def frame_totals(self, label_of: Callable[[int, int], _Label]) -> dict[_Label, list[int]]:
        """Sum the stacks that have a frame with each label, counting a recursive one once.

        `label_of` gets the numbers of the function that holds the frame's code, and of the frame.
        They differ where it is inlined.
        """
        inlined = bytes([frame.inlined for frame in self.frames])
        return _by_label(self.subtrees().totals(label_of, inlined))

    def _graft(
        self, image: Image, names: dict[int, str], histogram: Histogram, process: Hashable
    ) -> Iterator[End]:
        """Yield the end of each stack, and of each offset that has samples without a stack."""
        table, descend = self.table, self.named.descend
        ends = []
        if stacks := histogram.stacks and table.python.shown(histogram.stacks):
            self._add_arcs(stacks)
            callers = self._callers(process, stacks)
            ends = self.named.graft(
                stacks, table.chain, table.stored_chains, table.placeholder, callers
            )
        if not names and sum(map(itemgetter(3), ends)) == histogram.samples:
            yield from map(itemgetter(1, 3, 4), ends)  # As is usual, every sample has a stack.
            return
        rest = {offset: [samples, events] for offset, samples, events in histogram.items()}
        for caller, node, offset, samples, events in ends:
            # A stored JIT name is for the end of a stack, unless a symbolic frame names that.
            if offset in names and not (node == caller and stacks and stacks.has_symbolic_frames):
                node = descend(caller, table.jit_chain(image, offset, names[offset]))
            yield node, samples, events
            if left := rest.get(offset):
                left[0] -= samples
                left[1] -= events
        for offset, (samples, events) in rest.items():
            if samples > 0:
                if offset in names:
                    chain = table.jit_chain(image, offset, names[offset])
                else:
                    chain = table.chain(image, offset)
                above = NO_PARENT
                if self.has_stacks:
                    above = descend(NO_PARENT, (table.placeholder(),))
                yield descend(above, chain), samples, max(events, 0)

    def _callers(self, process: Hashable, stacks: Stacks) -> dict[int, Callable[[int], int]]:
        """Return the stored nodes that get other callers, for `NamedTree.graft`."""
        if process is None or self.table.regions is None:
            return {}
        changes = self.table.regions.changes(process, stacks)
        return {node: functools.partial(self._under, callers) for node, callers in changes}

    def _under(self, callers: Callers | Caller, parent: int) -> int:
        if isinstance(callers, Caller):
            return self._descend_to(parent, callers)
        if callers not in self._nodes:
            root = () if callers.is_whole else (self.table.placeholder(UNKNOWN_CALLERS_FRAME),)
            top = self.named.descend(NO_PARENT, root)
            self._nodes[callers] = functools.reduce(self._descend_to, callers.chain, top)
        return self._nodes[callers]

    def _descend_to(self, node: int, caller: Caller) -> int:
        if caller not in self._chains:
            chains = [self.table.chain(caller.code, offset) for offset in sorted(caller.offsets)]
            self._chains[caller] = self.table.common_chain(
                chains, has_call_site=caller.has_call_site
            )
        return self.named.descend(node, self._chains[caller])

    def _add_arcs(self, stacks: Stacks) -> None:
        if ARC not in stacks.samples_by_root():
            return
        for (root, frames), (samples, events) in stacks.counts().items():
            if root == ARC and frames[1:]:
                caller, callee = (self.table.chain(*frame)[0] for frame in frames[-2:])
                both = self.arcs[caller, callee]
                both[0] += samples
                both[1] += events


def _by_label(pairs: list[tuple[_Label, int, int, int, int]]) -> dict[_Label, list[int]]:
    sums: dict[_Label, list[int]] = {}
    for label, _, _, samples, events in pairs:
        both = sums.setdefault(label, [0, 0])
        both[0] += samples
        both[1] += events
    return sums


def _sum_of(histograms: list[Histogram]) -> Histogram:
    """Return a sum that must not be changed, since a single histogram is not copied."""
    if len(histograms) == 1:
        return histograms[0]
    total = Histogram()
    for histogram in histograms:
        total.add(histogram)
    return total
