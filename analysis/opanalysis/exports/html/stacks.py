"""One event's tree as the page draws it, and what each location and bar gave to its nodes."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, compress, islice
from operator import not_, sub
from typing import Any

from opanalysis.aggregate import NO_PARENT, CallTree
from opanalysis.categories import Walk, class_of, step
from opanalysis.category_rules import CATEGORIES
from opanalysis.exports.html.cells import Cells
from opanalysis.exports.html.functions import Functions
from opanalysis.exports.html.packing import Column
from opanalysis.exports.html.sides import Side
from opanalysis.progress import steps
from opanalysis.series import Series
from opanalysis.stacks import has_stacks
from opcore.model.namedtree import NamedTree
from opcore.model.pathfold import PathFold

_ROOT = 0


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
        self._categories = bytearray(1)

    def add(self, side: Side, *, inline: bool) -> dict[str, Column]:
        """Return a side's cells, whose keys are the nodes at which stacks end."""
        table = side.table(inline=inline and self._has_stacks)
        with_stacks = has_stacks(s for s in side.profile.series if s.key.event == self._event)
        trees: dict[int, CallTree] = {}
        cells, tops = Cells(), array("I")
        for group in steps(side.groups(self._event), "Dividing by time"):
            for top, series in self._by_top(group.series).items():
                if top not in trees:
                    trees[top] = CallTree(table, self._event, with_stacks=with_stacks)
                cells.add(group, trees[top].ends(series))
                tops.extend([top] * (len(cells.keys) - len(tops)))
        functions = list(map(self._functions.of_frame, table.frames))
        place = self._copy if self._has_stacks else self._flatten
        places = {top: place(tree, top, functions) for top, tree in trees.items()}
        ends = zip(tops, cells.keys, strict=True)
        return cells.describe([places[top][node] for top, node in ends])

    def describe(self) -> dict[str, Any]:
        """Return the columns. A parent is given by its distance, which compresses far better."""
        count = len(self._nodes)
        parents = chain([_ROOT], islice(self._nodes.parents, 1, None))
        return {
            "parentSteps": Column(array("I", map(sub, range(count), parents))),
            "functions": Column(array("I", self._nodes.frame_numbers)),
            "inlined": Column(self._inlined.ljust(count, b"\0")),
            "categories": Column(self._categories.ljust(count, b"\0")),
        }

    def _by_top(self, listed: list[Series]) -> dict[int, list[Series]]:
        """Group series by the node that their stacks go under."""
        if not self._by_application:
            return {_ROOT: listed}
        by_application = defaultdict(list)
        for series in listed:
            by_application[series.key.application].append(series)
        by_top: dict[int, list[Series]] = defaultdict(list)
        for path, some in by_application.items():
            by_top[self._child(_ROOT, self._functions.of_application(path))] += some
        return by_top

    def _copy(self, tree: CallTree, top: int, functions: list[int]) -> Sequence[int]:
        """Add a tree, and return where its nodes are. `functions` has the number of each frame."""
        first_new = len(self._nodes)
        places = self._nodes.copy_under(top, tree.named, functions)
        self._note_inlining(tree, places, first_new)
        self._note_categories(tree, places)
        return places

    def _flatten(self, tree: CallTree, top: int, functions: list[int]) -> Sequence[int]:
        """Add each function under its image, and return where the nodes are."""
        places = array("i")
        for number in tree.frame_numbers:
            image = self._child(top, self._functions.of_image(tree.frames[number]))
            places.append(self._child(image, functions[number]))
        self._note_categories(tree, memoryview(places))
        return places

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

    def _note_categories(self, tree: CallTree, places: memoryview) -> None:
        frames = tree.frames
        walks = PathFold(
            tree.named,
            Walk(),
            lambda walk, number: walk if frames[number].inlined else step(walk, frames[number]),
            lambda number: None if frames[number].inlined else class_of(frames[number]),
        )
        self._categories.extend(bytes(len(self._nodes) - len(self._categories)))
        walks.scatter(lambda walk: CATEGORIES.index(walk.category), places, self._categories)
