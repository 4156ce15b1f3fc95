"""The top-down and the bottom-up tree, as rows in depth-first order.

Only the branches that are shown are ever built: a whole bottom-up tree has a row for nearly every
frame of every distinct stack.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from opanalysis.aggregate import (
    NO_PARENT,
    PLACEHOLDERS,
    Aggregation,
    CallTree,
    Detail,
    Globs,
    SymbolFilter,
)
from opanalysis.dataset import Dataset
from opanalysis.dimensions import FrameDimension, of_scope
from opanalysis.reports.rows import Hidden, Report, Row, RowNames, Total, identity, warnings_about
from opcore.model.subtrees import Subtrees

TOP_DOWN, BOTTOM_UP = "top-down", "bottom-up"
# To be read, a tree gets the first of these thresholds that leaves it so few rows.
READABLE_THRESHOLDS = 0.5, 1, 2, 3, 5
READABLE_ROWS = 200
_ALWAYS = ("image", "symbol", "inlined")
# A node, and the samples and events that it brings to a branch.
_Part = tuple[int, int, int]


class Shape(NamedTuple):
    """The options of a tree. Without a threshold, a readable one is chosen."""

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


def tree_report(profile: Dataset, by: str | Iterable[str], shape: Shape) -> Report:
    """Return the report with an iterator of rows. `warnings` and `hidden` are set as that ends."""
    names = profile.dimensions(by)
    profile.require_stacks()
    context = profile.context()
    totals = {event["name"]: Total(event["name"], event["events"]) for event in context["events"]}
    of_frame = of_scope(FrameDimension, names)
    is_by_image = of_frame.keys() == {"image"} and not (shape.symbol or shape.exclude_symbol)
    # A row always has its image and function. The other dimensions of frames tell more of it.
    places = [name for name in of_scope(FrameDimension) if name in of_frame and name not in _ALWAYS]
    shared_names = [name for name in names if name not in of_frame]
    detail = Detail.FUNCTION | Detail.INLINED if shape.inline else Detail.FUNCTION
    aggregation = Aggregation(
        profile,
        [*shared_names, *places],
        callers=True,
        detail=Detail.IMAGE if is_by_image else detail,
        is_quiet=True,
    )
    trees = list(aggregation.trees(folds=is_by_image or not shape.keep_recursion))
    order = list(totals)
    trees.sort(key=lambda t: (order.index(t[1].event), t[0].get("time", ""), -t[1].events.total()))
    walks = [_Walk(tree, shape, totals[tree.event]) for _, tree in trees]
    threshold = shape.threshold
    if threshold is None:
        threshold = max(map(_Walk.readable_threshold, walks), default=READABLE_THRESHOLDS[0])
    left_out: dict[str, list[Row]] = {}
    warnings: list[str] = []
    row_names = RowNames(profile, names)

    def rows(threshold: float) -> Iterator[Row]:
        hidden, images = Hidden(), set()
        for (shared, tree), walk in zip(trees, walks, strict=True):
            shared |= row_names.of(shared)
            for depth, branch, costs in walk.branches(threshold, hidden):
                frame = tree.frames[branch.frame_number]
                row = {"depth": depth, **shared, **identity(frame), "is_inlined": frame.inlined}
                is_recursive = any(part[0] in tree.recursive for part in branch.parts)
                row["is_recursive"] = is_recursive and not is_by_image
                if is_by_image:
                    row["image"] = frame.image or frame.function
                    del row["symbol"]
                for name in places:
                    row[name] = None if frame in PLACEHOLDERS else of_frame[name].value(frame)
                images.add(row["image"])
                yield row | {"event": tree.event} | costs
        left_out.update(hidden.by_option())
        warnings.extend(warnings_about(profile, map(str, images)))

    shown_names = [name for name in shared_names if name != "event"]
    return context | {
        "tree": BOTTOM_UP if shape.bottom_up else TOP_DOWN,
        "by": [*shown_names, "image", *([] if is_by_image else ["symbol"]), *places],
        "threshold": threshold,
        "why_empty": profile.why_empty,
        "rows": rows(threshold),
        "hidden": left_out,
        "warnings": warnings,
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
        """Return the first threshold that leaves few enough rows, but not one that hides all."""
        chosen = READABLE_THRESHOLDS[0]
        for threshold in READABLE_THRESHOLDS:
            rows = len(list(islice(self.branches(threshold, Hidden()), READABLE_ROWS + 1)))
            chosen = threshold if rows else chosen
            if rows <= READABLE_ROWS:
                break
        return chosen

    def branches(self, threshold: float, hidden: Hidden) -> Iterator[tuple[int, _Branch, Row]]:
        """Yield each branch that is shown with its depth and costs, the largest sibling first."""
        roots = self._roots
        samples = self._tree.samples.total() - sum(part[1] for part in roots)
        if samples:
            events = self._tree.events.total() - sum(part[2] for part in roots)
            hidden.add("symbol", self._total, samples, events)
        # A share of this tree, so that one function or thread is shown as finely as a profile.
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
        return self._tree.table.matching(SymbolFilter(globs), set(self._tree.frame_numbers))
