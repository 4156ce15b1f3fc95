"""The cost of a function's code with all that it calls, from the stacks.

A stack counts once for each line that it passes through, so the lines of a recursive function can
add up to more than the function. The callee is the stack's next frame: after a tail call, the
function that was jumped to, and for a fault or an interrupt, the kernel's entry point.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from opanalysis.aggregate import NO_PARENT, CallTree, FrameTable
from opanalysis.reports.annotation.counts import Counts
from opcore.model.subtrees import Subtrees


class Callee(NamedTuple):
    symbol: str
    image: str


class Trees:
    """The call tree of each event. The table must have callers, functions and addresses."""

    def __init__(self, table: FrameTable) -> None:
        self._table = table
        self._trees = [CallTree(table, event) for event in table.dataset.sampled_events()]
        for tree in self._trees:
            tree.add(table.dataset.series)

    def by_frame(self, label_of: Callable[[int], Hashable]) -> dict[Any, Counts]:
        """Count each stack once for each label of its frames. Inlined frames have no label."""
        found: dict[Any, Counts] = defaultdict(Counts)
        for tree in self._trees:
            for label, both in tree.frame_totals(lambda outer, _: label_of(outer)).items():
                found[label].count(tree.event, *both)
        return found

    def by_call(self, label_of: Callable[[int], Hashable]) -> dict[tuple[Any, Callee], Counts]:
        """Count each stack once for each label of a calling frame and each callee. None is none."""
        frames = self._table.frames

        def label_of_call(caller: int, callee: int) -> tuple[Hashable, Callee] | None:
            if caller == NO_PARENT or (label := label_of(caller)) is None or frames[callee].inlined:
                return None
            return label, Callee(frames[callee].function, frames[callee].image)

        found: dict[tuple[Any, Callee], Counts] = defaultdict(Counts)
        for tree in self._trees:
            for call, both in tree.call_totals(label_of_call).items():
                if call:
                    found[call].count(tree.event, *both)
        return found

    def through(self, numbers: Collection[int]) -> Counts:
        """Count the stacks that have any of these frames."""
        counts = Counts()
        for tree, subtrees in zip(self._trees, self._subtrees, strict=True):
            for _, samples, events in subtrees.outermost(numbers):
                counts.count(tree.event, samples, events)
        return counts

    @cached_property
    def _subtrees(self) -> list[Subtrees]:
        return [tree.subtrees() for tree in self._trees]


class InclusiveCost:
    """The stacks that pass through one function. All its parts go by ELF address.

    A caller's address lies within its call instruction. `frames` has the numbers of the frames at
    each address.
    """

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self.total = Counts()
        self.at: dict[int, Counts] = {}
        self.frames: dict[int, set[int]] = defaultdict(set)
        self.callees: dict[int, dict[Callee, Counts]] = defaultdict(dict)

    def describe(self, addresses: Collection[int], totals: Mapping[str, int]) -> dict[str, Any]:
        """Return the keys for the inclusive cost of these addresses together."""
        held = [address for address in addresses if address in self.at]
        if self._may_overlap(held) and any(address in self.callees for address in held):
            counts = self._trees.through(self._frames_at(held))
        else:
            counts = Counts()
            for address in held:
                counts.add(self.at[address])
        return counts.describe(totals, "inclusive_")

    def describe_with_calls(
        self, addresses: Collection[int], totals: Mapping[str, int]
    ) -> dict[str, Any]:
        """Return those keys and `calls`, which has what is called from there, heaviest first."""
        callees = self._callees_of([address for address in addresses if address in self.callees])
        order = sorted(callees, key=lambda callee: (-callees[callee].weight(totals), callee))
        calls = [callee._asdict() | callees[callee].describe(totals) for callee in order]
        return self.describe(addresses, totals) | {"calls": calls}

    def _callees_of(self, addresses: list[int]) -> dict[Callee, Counts]:
        if self._may_overlap(addresses):
            calls = self._trees.by_call(dict.fromkeys(self._frames_at(addresses), True).get)
            return {callee: counts for (_, callee), counts in calls.items()}
        found: dict[Callee, Counts] = defaultdict(Counts)
        for address in addresses:
            for callee, counts in self.callees[address].items():
                found[callee].add(counts)
        return found

    def _frames_at(self, addresses: list[int]) -> set[int]:
        return {number for address in addresses for number in self.frames[address]}

    def _may_overlap(self, addresses: list[int]) -> bool:
        """Whether one stack may have several of the addresses, so that their sum is too large."""
        return len(addresses) > 1 and self._is_recursive

    @cached_property
    def _is_recursive(self) -> bool:
        return sum(one.samples.total() for one in self.at.values()) > self.total.samples.total()
