"""One event's tree as the page draws it, and what each bar of the timeline gave to its nodes."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

from opanalysis.exports.html.functions import Functions
from opanalysis.exports.html.packing import Column
from opanalysis.graph.naming import Naming
from opanalysis.graph.tree import NO_PARENT, CallTree, Counts, Detail
from opanalysis.profile import Profile
from opanalysis.series import Series
from opanalysis.timeline import Bar
from opcore.store.named import NamedTree

_ROOT = 0


class PageTree:
    """Both sides of a comparison share it. Node 0 is the whole, and parents come first.

    Without `has_stacks`, its levels are application, image and symbol.
    """

    def __init__(
        self, event: str, functions: Functions, *, has_stacks: bool, by_application: bool
    ) -> None:
        self._event = event
        self._functions = functions
        self._has_stacks = has_stacks
        self._by_application = by_application or not has_stacks
        self._nodes = NamedTree()
        self._child(NO_PARENT, 0)
        self._inlined: list[bool | None] = [None]

    def add(self, profile: Profile, bars: list[Bar], *, inline: bool) -> dict[str, Column]:
        """Returns a side's cells: those of bar `n` run from `starts[n]` to `starts[n + 1]`."""
        naming = Naming(profile, Detail.FUNCTION, inline=inline and self._has_stacks)
        tree = CallTree(profile, self._event, naming)
        numbers: list[int] = []
        placed: dict[int, dict[int, int]] = {}
        starts, steps, samples, events = [0], [], [], []
        for bar in bars:
            cells: Counts = defaultdict(lambda: [0, 0])
            for top, series in self._by_top(bar.series).items():
                counts = tree.add(series)
                numbers += map(self._functions.of_frame, tree.frames[len(numbers) :])
                known = placed.setdefault(top, {NO_PARENT: top})
                for node, (more_samples, more_events) in counts.items():
                    both = cells[known.get(node) or self._place(tree, node, numbers, known)]
                    both[0] += more_samples
                    both[1] += more_events
            nodes = sorted(cells)
            steps += [node - before for before, node in pairwise([0, *nodes])]
            samples += [cells[node][0] for node in nodes]
            events += [cells[node][1] for node in nodes]
            starts.append(len(steps))
        for known in placed.values():
            self._note_inlining(tree, known)
        columns = {"starts": starts, "nodeSteps": steps, "samples": samples, "events": events}
        return {name: Column(values) for name, values in columns.items()}

    def describe(self) -> dict[str, Any]:
        """Most nodes follow their parent, so the distance compresses far better than the index."""
        parents = [_ROOT, *self._nodes.parents[1:]]
        return {
            "parentSteps": Column([node - parent for node, parent in enumerate(parents)]),
            "functions": Column(self._nodes.frame_numbers),
            "inlined": Column(list(map(bool, self._inlined))),
        }

    def _by_top(self, listed: list[Series]) -> dict[int, list[Series]]:
        """By the node that their stacks go under."""
        by_application = defaultdict(list)
        for series in listed:
            if series.key.event == self._event:
                by_application[series.key.app].append(series)
        by_top: dict[int, list[Series]] = defaultdict(list)
        for path, some in by_application.items():
            top = _ROOT
            if self._by_application:
                top = self._child(_ROOT, self._functions.of_application(path))
            by_top[top] += some
        return by_top

    def _place(self, tree: CallTree, node: int, numbers: list[int], known: dict[int, int]) -> int:
        """`numbers` has the function of each of the tree's frames, and `known` its nodes here."""
        if not self._has_stacks:
            image = self._child(known[NO_PARENT], self._functions.of_image(tree.frame(node)))
            known[node] = self._child(image, numbers[tree.frame_numbers[node]])
            return known[node]
        return self._nodes.copy_path(tree.named, node, numbers, known)

    def _child(self, parent: int, function: int) -> int:
        return self._nodes.descend(parent, (function,))

    def _note_inlining(self, tree: CallTree, known: dict[int, int]) -> None:
        """A function that its caller both inlines and calls counts as called."""
        is_inlined, numbers = [frame.inlined for frame in tree.frames], tree.frame_numbers
        self._inlined += [None] * (len(self._nodes.parents) - len(self._inlined))
        for node, here in known.items():
            if node != NO_PARENT and self._inlined[here] is not False:
                self._inlined[here] = is_inlined[numbers[node]]
