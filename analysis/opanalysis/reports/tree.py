"""The top-down and the bottom-up tree, as rows in depth-first order.

Only the branches that are shown are ever built: a whole bottom-up tree has a row for nearly every
frame of every distinct stack.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from opanalysis.arranging.symbols import Globs, symbol_test
from opanalysis.graph.grouping import FRAME_DIMENSIONS, FRAME_VALUES, detail_for, trees_by
from opanalysis.graph.naming import TRUNCATED_FRAME, Detail, Naming
from opanalysis.graph.tree import NO_PARENT, CallTree
from opanalysis.reports.stack_rows import Hidden, Row, Total, identity
from opcore.model.subtrees import Subtrees

if TYPE_CHECKING:
    from opanalysis.profile import Profile

TOP_DOWN, BOTTOM_UP = "top-down", "bottom-up"
# To be read, a tree gets the first of these thresholds that leaves it so few rows.
READABLE_THRESHOLDS = 0.5, 1, 2, 3, 5
READABLE_ROWS = 200
# A node, and the samples and events that it brings to a branch.
_Part = tuple[int, int, int]


class Shape(NamedTuple):
    """Each field is the option of the same name. Without a threshold, a readable one is chosen."""

    bottom_up: bool = False
    symbol: Globs = None
    exclude_symbol: Globs = None
    threshold: float | None = 0
    depth: int | None = None
    limit: int | None = None
    inline: bool = True
    keep_recursion: bool = False


class _Branch(NamedTuple):
    """The nodes that are reached by one sequence of frames, which ends with this one."""

    frame_number: int
    samples: int
    events: int
    parts: list[_Part]


def tree_report(profile: Profile, names: list[str], shape: Shape) -> dict[str, Any]:
    """Return the report with its rows in a list."""
    report = streamed_tree_report(profile, names, shape)
    return report | {"rows": list(report["rows"])}


def streamed_tree_report(profile: Profile, names: list[str], shape: Shape) -> dict[str, Any]:
    """Return the report with an iterator of its rows. `hidden` is filled in as that ends."""
    context = profile.context()
    totals = {event["name"]: Total(event["name"], event["events"]) for event in context["events"]}
    is_by_image = FRAME_DIMENSIONS.keys() & names == {"image"}
    is_by_image &= not (shape.symbol or shape.exclude_symbol)
    detail = Detail.IMAGE if is_by_image else detail_for(names, Detail.FUNCTION)
    naming = Naming(profile, detail, inline=shape.inline, folds=not shape.keep_recursion)
    places = [name for name in ("line", "address") if name in names]
    trees = list(trees_by(profile, names, profile.series, naming))
    order = list(totals)
    trees.sort(key=lambda t: (order.index(t[1].event), t[0].get("time", ""), -t[1].events.total()))
    walks = [_Walk(tree, shape, totals[tree.event]) for _, tree in trees]
    threshold = shape.threshold
    if threshold is None:
        threshold = max(map(_Walk.readable_threshold, walks), default=READABLE_THRESHOLDS[0])
    left_out: dict[str, list[Row]] = {}

    def rows(threshold: float) -> Iterator[Row]:
        hidden = Hidden()
        for (shared, tree), walk in zip(trees, walks, strict=True):
            for depth, branch, costs in walk.branches(threshold, hidden):
                frame = tree.frames[branch.frame_number]
                row = {"depth": depth, **shared, **identity(frame), "is_inlined": frame.inlined}
                is_recursive = any(part[0] in tree.recursive for part in branch.parts)
                row["is_recursive"] = is_recursive and not is_by_image
                if is_by_image:
                    row["image"] = frame.image or frame.function
                    del row["symbol"]
                for name in places:
                    row[name] = None if frame == TRUNCATED_FRAME else FRAME_VALUES[name](frame)
                yield row | {"event": tree.event} | costs
        left_out.update(hidden.by_option())

    shared_names = [name for name in names if name not in FRAME_DIMENSIONS and name != "event"]
    return context | {
        "tree": BOTTOM_UP if shape.bottom_up else TOP_DOWN,
        "by": [*shared_names, "image", *([] if is_by_image else ["symbol"]), *places],
        "threshold": threshold,
        "why_empty": profile.why_empty,
        "warnings": list(profile.warnings),
        "rows": rows(threshold),
        "hidden": left_out,
    }


class _Walk:
    def __init__(self, tree: CallTree, shape: Shape, total: Total) -> None:
        self._tree, self._shape, self._total = tree, shape, total
        self._ends = tree.counted()
        if shape.exclude_symbol:
            is_out = tree.named.under(self._matching(shape.exclude_symbol))
            self._ends = [end for end in self._ends if not is_out[end[0]]]
        self._own = {end[0]: end for end in self._ends}

    def readable_threshold(self) -> float:
        """It stops short of one that would hide everything."""
        chosen = READABLE_THRESHOLDS[0]
        for threshold in READABLE_THRESHOLDS:
            rows = len(list(islice(self.branches(threshold, Hidden()), READABLE_ROWS + 1)))
            chosen = threshold if rows else chosen
            if rows <= READABLE_ROWS:
                break
        return chosen

    def branches(self, threshold: float, hidden: Hidden) -> Iterator[tuple[int, _Branch, Row]]:
        """Each that is shown, with its depth and its costs, the largest of its siblings first."""
        roots = self._roots
        samples = self._tree.samples.total() - sum(part[1] for part in roots)
        if samples:
            events = self._tree.events.total() - sum(part[2] for part in roots)
            hidden.add("symbol", self._total, samples, events)
        # Of this tree, so that one function or one thread is shown as finely as a whole profile.
        least = threshold * sum(part[2] for part in roots) / 100
        step = self._callers if self._shape.bottom_up else self._callees
        pending = [(0, branch) for branch in reversed(self._shown(roots, 0, least, hidden))]
        while pending:
            depth, branch = pending.pop()
            yield depth, branch, self._costs(branch)
            below = self._shown(step(branch.parts), depth + 1, least, hidden)
            pending += [(depth + 1, one) for one in reversed(below)]

    def _costs(self, branch: _Branch) -> Row:
        whole = branch.samples, branch.events
        if self._shape.bottom_up:
            return self._total.cost(whole)
        ends = [self._own[part[0]] for part in branch.parts if part[0] in self._own]
        own = sum([end[1] for end in ends]), sum([end[2] for end in ends])
        return self._total.cost(own) | self._total.cost(whole, "inclusive_")

    @cached_property
    def _roots(self) -> list[_Part]:
        if self._shape.symbol:
            # The outermost match alone, so that a recursive stack is counted once.
            return self._subtrees.outermost(self._matching(self._shape.symbol))
        return self._ends if self._shape.bottom_up else self._subtrees.children(NO_PARENT)

    def _callees(self, parts: list[_Part]) -> list[_Part]:
        children = self._subtrees.children
        return [child for node, _, _ in parts for child in children(node)]

    def _callers(self, parts: list[_Part]) -> list[_Part]:
        parents = self._tree.parents
        return [(parents[node], s, e) for node, s, e in parts if parents[node] != NO_PARENT]

    def _shown(
        self, parts: list[_Part], depth: int, least_events: float, hidden: Hidden
    ) -> list[_Branch]:
        numbers, frames, shape = self._tree.frame_numbers, self._tree.frames, self._shape
        by_frame = defaultdict(list)
        for part in parts:
            by_frame[numbers[part[0]]].append(part)
        branches = [
            _Branch(number, sum([p[1] for p in alike]), sum([p[2] for p in alike]), alike)
            for number, alike in by_frame.items()
        ]
        if branches[1:]:
            branches.sort(key=lambda one: (-one.events, str(frames[one.frame_number])))
        shown: list[_Branch] = []
        for branch in branches:
            if branch.events < least_events:
                option = "threshold"
            elif depth == shape.depth:
                option = "depth"
            elif len(shown) == shape.limit:
                option = "limit"
            else:
                shown.append(branch)
                continue
            hidden.add(option, self._total, branch.samples, branch.events, rows=1)
        return shown

    @cached_property
    def _subtrees(self) -> Subtrees:
        return Subtrees(self._tree.named, self._ends)

    def _matching(self, globs: Globs) -> set[int]:
        matches, frames = symbol_test(globs, None), self._tree.frames
        numbers = set(self._tree.frame_numbers)
        return {number for number in numbers if matches and matches(frames[number].function)}
