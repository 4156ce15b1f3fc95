"""One event's tree as the page draws it, and what each bar of the timeline gave to its nodes."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, compress, islice
from operator import itemgetter, not_, sub
from typing import Any

from opanalysis.aggregate import NO_PARENT, CallTree, Detail, End, FrameTable
from opanalysis.dataset import Dataset
from opanalysis.exports.html.functions import Functions
from opanalysis.exports.html.packing import Column
from opanalysis.progress import steps
from opanalysis.reports.timeline import Bar
from opanalysis.series import Series
from opanalysis.stacks import has_stacks
from opcore.model.namedtree import NamedTree

_ROOT = 0
# The stacks of one bar, by the node that they go under.
_Ends = dict[int, list[End]]
# For each node of a CallTree, that of the page.
_Places = Sequence[int] | Mapping[int, int]


class PageTree:
    """The tree of boxes, which both sides of a comparison share.

    Node 0 is the whole, and parents come first. Without `has_stacks`, its levels are application,
    image and symbol.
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
        self._inlined = bytearray(1)

    def add(self, profile: Dataset, bars: list[Bar], *, inline: bool) -> dict[str, Column]:
        """Return a side's cells: those of bar `n` run from `starts[n]` to `starts[n + 1]`."""
        detail = (
            Detail.FUNCTION | Detail.INLINED if inline and self._has_stacks else Detail.FUNCTION
        )
        table = FrameTable(profile, detail, callers=True)
        with_stacks = has_stacks(one for one in profile.series if one.key.event == self._event)
        trees: dict[int, CallTree] = {}
        by_bar: list[_Ends] = [{} for _ in bars]
        for bar, ends in zip(steps(bars, "Dividing by time"), by_bar, strict=True):
            for top, series in self._by_top(bar.series).items():
                if top not in trees:
                    trees[top] = CallTree(table, self._event, with_stacks=with_stacks)
                ends[top] = trees[top].ends(series)
        functions = list(map(self._functions.of_frame, table.frames))
        places: dict[int, _Places] = {}
        for top, tree in trees.items():
            if self._has_stacks:
                places[top] = self._copy(tree, top, functions)
            else:
                sampled = dict.fromkeys(end[0] for ends in by_bar for end in ends.get(top, ()))
                places[top] = {node: self._flat(tree, node, top, functions) for node in sampled}
        return _cells(by_bar, places)

    def describe(self) -> dict[str, Any]:
        """Return the columns. A parent is given by its distance, which compresses far better."""
        count = len(self._nodes)
        parents = chain([_ROOT], islice(self._nodes.parents, 1, None))
        return {
            "parentSteps": Column(array("I", map(sub, range(count), parents))),
            "functions": Column(array("I", self._nodes.frame_numbers)),
            "inlined": Column(self._inlined.ljust(count, b"\0")),
        }

    def _by_top(self, listed: list[Series]) -> dict[int, list[Series]]:
        """Group series by the node that their stacks go under."""
        by_application = defaultdict(list)
        for series in listed:
            if series.key.event == self._event:
                by_application[series.key.application].append(series)
        by_top: dict[int, list[Series]] = defaultdict(list)
        for path, some in by_application.items():
            top = _ROOT
            if self._by_application:
                top = self._child(_ROOT, self._functions.of_application(path))
            by_top[top] += some
        return by_top

    def _copy(self, tree: CallTree, top: int, functions: list[int]) -> Sequence[int]:
        """Add a tree, and return where its nodes are. `functions` has the number of each frame."""
        first_new = len(self._nodes)
        places = self._nodes.copy_under(top, tree.named, functions)
        self._note_inlining(tree, places, first_new)
        return places

    def _flat(self, tree: CallTree, node: int, top: int, functions: list[int]) -> int:
        image = self._child(top, self._functions.of_image(tree.frame(node)))
        return self._child(image, functions[tree.frame_numbers[node]])

    def _child(self, parent: int, function: int) -> int:
        return self._nodes.descend(parent, (function,))

    def _note_inlining(self, tree: CallTree, places: Sequence[int], first_new: int) -> None:
        """Mark the inlined nodes. A function that is both inlined and called counts as called."""
        is_inlined = [frame.inlined for frame in tree.frames]
        if not (any(is_inlined) or any(self._inlined)):
            return
        self._inlined = self._inlined.ljust(first_new, b"\0").ljust(len(self._nodes), b"\1")
        for place in compress(places, map(not_, map(is_inlined.__getitem__, tree.frame_numbers))):
            self._inlined[place] = False


def _cells(by_bar: list[_Ends], places: dict[int, _Places]) -> dict[str, Column]:
    starts: list[int] = [0]
    node_steps: list[int] = []
    samples: list[int] = []
    events: list[int] = []
    for ends in by_bar:
        placed = [
            (places[top][node], more_samples, more_events)
            for top, some in ends.items()
            for node, more_samples, more_events in some
        ]
        before = _ROOT  # No stack ends there.
        for node, more_samples, more_events in sorted(placed, key=itemgetter(0)):
            if node == before:
                samples[-1] += more_samples
                events[-1] += more_events
            else:
                node_steps.append(node - before)
                samples.append(more_samples)
                events.append(more_events)
            before = node
        starts.append(len(node_steps))
    columns = {"starts": starts, "nodeSteps": node_steps, "samples": samples, "events": events}
    return {name: Column(values) for name, values in columns.items()}
