"""The named call tree that every report and exporter of stacks reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, TypeVar

from opanalysis.graph.naming import TRUNCATED_FRAME, Detail, Frame, Naming
from opanalysis.graph.recorded import has_stacks
from opanalysis.progress import steps
from opanalysis.series import Series
from opcore.store.histogram import Histogram
from opcore.store.named import NamedTree
from opcore.store.samplefile import Image
from opcore.store.stacks import ARC, Stacks

if TYPE_CHECKING:
    from opanalysis.profile import Profile

__all__ = [
    "NO_PARENT",
    "TRUNCATED_FRAME",
    "CallTree",
    "Counts",
    "Detail",
    "End",
    "Frame",
    "call_tree",
]

NO_PARENT = -1
# Samples and events by node.
Counts = dict[int, list[int]]
# A node at which stacks end, with their samples and events. A node may come again.
End = tuple[int, int, int]
_Label = TypeVar("_Label", bound=Hashable)


class CallTree:
    """A node is an index into `parents`, `frame_numbers`, `samples` and `events`.

    A parent comes before its children, so one loop visits the tree from either end. `samples`
    and `events` are those of the stacks that end at a node, and add up to the event's totals.
    Stacks that ended early, and samples that lack one, lie under a root of TRUNCATED_FRAME.
    Without `has_stacks`, each sampled function is a root.

    Where the Naming `folds`, a frame that calls itself is one node, and is in `recursive`.
    `arcs` has the samples and events of imported calls, by the numbers of the two frames.
    """

    def __init__(
        self,
        profile: Profile,
        event: str,
        naming: Naming | None = None,
        *,
        with_stacks: bool | None = None,
    ) -> None:
        """An empty tree, for `add` to fill. `with_stacks` saves finding `has_stacks` out again."""
        self._naming = naming or Naming(profile, Detail.FUNCTION, inline=True)
        self.event = event
        if with_stacks is None:
            with_stacks = has_stacks(s for s in profile.series if s.key.event == event)
        self.has_stacks = with_stacks
        self.frames = self._naming.frames
        self.named = NamedTree(folds=self._naming.folds)
        self.parents = self.named.parents
        self.frame_numbers = self.named.frame_numbers
        self.recursive = self.named.recursive
        self.samples: list[int] = []
        self.events: list[int] = []
        self.arcs: dict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0])

    def __len__(self) -> int:
        return len(self.parents)

    def frame(self, node: int) -> Frame:
        return self.frames[self.frame_numbers[node]]

    def add(self, series: Iterable[Series]) -> Counts:
        """Add those of the tree's event, and return what they alone gave to each node.

        Nodes keep their numbers, so adding a profile part by part splits it by time or by label.
        """
        counts: Counts = defaultdict(lambda: [0, 0])
        for node, samples, events in self.ends(series):
            both = counts[node]
            both[0] += samples
            both[1] += events
        for column in (self.samples, self.events):
            column += [0] * (len(self) - len(column))
        for node, (samples, events) in counts.items():
            self.samples[node] += samples
            self.events[node] += events
        return dict(counts)

    def ends(self, series: Iterable[Series]) -> list[End]:
        """As `add`, for a caller that keeps its own sums: the tree gains nodes, and no counts."""
        stores: dict[Image, str] = {}
        alike: dict[tuple[str, Image, frozenset[tuple[int, str]]], list[Histogram]] = {}
        for one in series:
            if one.key.event == self.event:
                # A build is named once, however many nodes ran it.
                store = stores.setdefault(one.image, one.store)
                key = store, one.image, frozenset(one.names.items())
                alike.setdefault(key, []).append(one.histogram)
        found: list[End] = []
        for (store, image, names), histograms in steps(alike.items(), "Naming stacks"):
            found += self._graft(store, image, dict(names), _sum_of(histograms))
        return found

    def inclusive(self, own: Sequence[int]) -> list[int]:
        """For a column such as `samples`: each node's value with those of all below it."""
        sums = [*own, 0]  # The last takes what the roots pass to NO_PARENT.
        for node, parent in zip(reversed(range(len(self))), reversed(self.parents), strict=True):
            sums[parent] += sums[node]
        return sums[:-1]

    def path(self, node: int) -> list[int]:
        """The numbers of the frames from a node out to its root."""
        numbers, parents, path = self.frame_numbers, self.parents, []
        while node != NO_PARENT:
            path.append(numbers[node])
            node = parents[node]
        return path

    def outermost(self, labels: Sequence[_Label]) -> list[int]:
        """The nodes whose label, given for each node, none of their ancestors has.

        Their subtrees do not overlap within a label, so a recursive stack is counted once.
        """
        sizes = self.inclusive([1] * len(self))
        # Lay the nodes out depth first: a subtree is then the `size` places from its root on.
        order, places = [0] * len(self), [0] * (len(self) + 1)
        for node, parent in enumerate(self.parents):
            place = places[parent]
            places[parent] = place + sizes[node]
            places[node] = place + 1
            order[place] = node
        covered: dict[_Label, int] = {}
        found = []
        for place, node in enumerate(order):
            if covered.get(labels[node], 0) <= place:
                covered[labels[node]] = place + sizes[node]
                found.append(node)
        return found

    def totals(self, labels: Sequence[_Label]) -> dict[_Label, list[int]]:
        """For each label, the samples and events of the stacks that have a node with it."""
        samples, events = self.inclusive(self.samples), self.inclusive(self.events)
        sums: dict[_Label, list[int]] = defaultdict(lambda: [0, 0])
        for node in self.outermost(labels):
            if samples[node]:
                both = sums[labels[node]]
                both[0] += samples[node]
                both[1] += events[node]
        return dict(sums)

    def _graft(
        self, store: str, image: Image, names: dict[int, str], histogram: Histogram
    ) -> Iterator[End]:
        """Each stack, and each offset that has samples without one. They all end in `image`."""
        naming, descend = self._naming, self.named.descend
        look_up = partial(naming.chain, store)
        truncated_root = partial(naming.number, TRUNCATED_FRAME)
        ends = []
        if stacks := histogram.stacks:
            self._add_arcs(store, stacks)
            known = list(map(naming.known, stacks.images))
            ends = self.named.graft(stacks, known, look_up, truncated_root)
        if not names and sum(map(itemgetter(3), ends)) == histogram.samples:
            yield from map(itemgetter(1, 3, 4), ends)  # As is usual, every sample has a stack.
            return
        rest = {offset: [samples, events] for offset, samples, events in histogram.items()}
        for caller, node, offset, samples, events in ends:
            if offset in names:  # A JIT name is only ever given to the end of a stack.
                node = descend(caller, (naming.given(image, offset, names[offset]),))
            yield node, samples, events
            if left := rest.get(offset):
                left[0] -= samples
                left[1] -= events
        for offset, (samples, events) in rest.items():
            if samples > 0:
                if offset in names:
                    chain: tuple[int, ...] = (naming.given(image, offset, names[offset]),)
                else:
                    chain = look_up(image, offset)
                above = descend(NO_PARENT, (truncated_root(),)) if self.has_stacks else NO_PARENT
                yield descend(above, chain), samples, max(events, 0)

    def _add_arcs(self, store: str, stacks: Stacks) -> None:
        if ARC not in stacks.samples_by_root():
            return
        for (root, frames), (samples, events) in stacks.counts().items():
            if root == ARC and frames[1:]:
                caller, callee = (self._naming.chain(store, *frame)[0] for frame in frames[-2:])
                both = self.arcs[caller, callee]
                both[0] += samples
                both[1] += events


def _sum_of(histograms: list[Histogram]) -> Histogram:
    """Only to be read, since one alone is not copied."""
    if len(histograms) == 1:
        return histograms[0]
    total = Histogram()
    for histogram in histograms:
        total.add(histogram)
    return total


def call_tree(
    profile: Profile, event: str, detail: Detail = Detail.FUNCTION, *, inline: bool = True
) -> CallTree:
    """All the samples of one event."""
    tree = CallTree(profile, event, Naming(profile, detail, inline=inline))
    tree.add(profile.series)
    return tree
