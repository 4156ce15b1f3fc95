"""Sums samples by the values of dimensions: their own cost, and their cost with all callees."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import TypeVar

from opanalysis.aggregate.call_tree import CallTree, End
from opanalysis.aggregate.frame_table import FrameTable
from opanalysis.aggregate.symbol_filter import SymbolFilter
from opanalysis.dataset import Dataset
from opanalysis.dimensions import (
    FrameDimension,
    SeriesDimension,
    StackDimension,
    detail_of,
    of_scope,
)
from opanalysis.frames import PLACEHOLDERS, Detail
from opanalysis.progress import steps
from opanalysis.python_frames import has_python_frames
from opanalysis.series import Series
from opanalysis.stacks import has_stacks
from opcore.model.images import Image

# A value for each dimension.
Values = tuple[object, ...]
# Samples and events, by image, event and values.
Sums = dict[tuple[Image, str, Values], list[int]]
_Sum = tuple[Values, int, int]
_Label = TypeVar("_Label", bound=Hashable)

_OF_INNERMOST = Detail.INLINED | Detail.LINE


class Aggregation:
    """Groups a dataset's samples by the dimensions in `names`.

    Each offset is named once, so that summing any part of the series, such as one node's, is cheap.
    The methods `inclusive` and `trees` need `callers`. The argument `inclusive` implies those, and
    by line it also counts inlined code at its call. `detail` asks for more of each frame than the
    dimensions do. Sampled code without lines brings a warning where they are asked for, unless it
    `is_quiet`.
    """

    def __init__(
        self,
        dataset: Dataset,
        names: list[str],
        symbol_filter: SymbolFilter | None = None,
        *,
        callers: bool = False,
        inclusive: bool = False,
        detail: Detail = Detail.IMAGE,
        is_quiet: bool = False,
    ) -> None:
        self._dataset = dataset
        self._of_series = of_scope(SeriesDimension, names)
        self._of_stack = of_scope(StackDimension, names)
        self._of_frame = of_scope(FrameDimension, names)
        self._getters = [
            (one.value, bool(one.detail & _OF_INNERMOST)) for one in self._of_frame.values()
        ]
        # Values are computed in this order, and then put in that of `names`.
        joined = [*self._of_series, *self._of_stack, *self._of_frame]
        self._arrange = None if joined == names else itemgetter(*map(joined.index, names))
        if inclusive and Detail.LINE in detail_of(names):
            # A line that calls an inlined function has that function's cost, as for any other call.
            detail |= Detail.INLINED
        self.table = FrameTable(
            dataset,
            detail_of(names) | detail,
            callers=callers or inclusive or any(map(self._needs_tree, dataset.series)),
            symbol_filter=symbol_filter,
            requires_lines=bool(detail_of(names) & _OF_INNERMOST) and not is_quiet,
        )
        self._is_by_image = not (detail_of(names) or symbol_filter or self._of_stack)
        self._chain_values: dict[int, Values | None] = {}
        self._stacked: dict[str, bool] = {}

    def own(self, series: Iterable[Series] | None = None) -> Sums:
        """Sum the samples by the code that was running, without that which fails the filter."""
        sums: Sums = {}
        for image, event, parts in self.own_in_parts(series):
            for values, samples, events in parts:
                both = sums.setdefault((image, event, values), [0, 0])
                both[0] += samples
                both[1] += events
        return sums

    def own_in_parts(
        self, series: Iterable[Series] | None = None
    ) -> Iterator[tuple[Image, str, list[_Sum]]]:
        """Yield the same sums, some at a time. An image, event and values may come again."""
        groups: dict[tuple[Image, str, Values], list[Series]] = defaultdict(list)
        in_trees = []
        for one in self._dataset.series if series is None else series:
            if self._needs_tree(one):
                in_trees.append(one)
            else:
                groups[one.image, one.key.event, self._series_values(one)].append(one)
        known, chains = self._chain_values, self.table.chains
        listed = groups.items()
        for (image, event, fixed), alike in (
            steps(listed, "Naming samples") if series is None else listed
        ):
            parts: list[_Sum] = []
            for number, samples, events in self.table.sums(alike):
                if number not in known:
                    known[number] = self._leaf_values(chains[number][::-1])
                if (values := known[number]) is not None:
                    parts.append((fixed + values, samples, events))
            if arrange := self._arrange:
                parts = [(arrange(values), samples, events) for values, samples, events in parts]
            yield image, event, parts
        for shared, tree in self.trees(in_trees):
            for node, samples, events in tree.counted():
                if (values := self._leaf_values(tree.path(node))) is not None:
                    image = self.table.origins[tree.frame_numbers[node]].image
                    yield image, tree.event, [(self._joined(shared, values), samples, events)]

    def inclusive(
        self,
        label_of: Callable[[Image, str, Values], _Label],
        series: Iterable[Series] | None = None,
    ) -> dict[_Label, list[int]]:
        """Sum the samples that have something anywhere in their stack, each counted once.

        These sums cannot be merged afterwards, since one stack may be in several of them. So
        `label_of` says beforehand which images, events and values are to be the same.
        """
        frames, origins = self.table.frames, self.table.origins
        sums: dict[_Label, list[int]] = defaultdict(lambda: [0, 0])

        def label(shared: dict[str, object], event: str, outer: int, inner: int) -> _Label | None:
            values = self._frame_values(outer, inner)
            if values is None or frames[inner] in PLACEHOLDERS:
                return None
            return label_of(origins[inner].image, event, self._joined(shared, values))

        for shared, tree in self.trees(series, folds=self._is_by_image):
            totals = tree.frame_totals(partial(label, shared, tree.event))
            for found, (samples, events) in totals.items():
                if found is not None:
                    sums[found][0] += samples
                    sums[found][1] += events
        return sums

    def trees(
        self, series: Iterable[Series] | None = None, *, folds: bool = False
    ) -> Iterator[tuple[dict[str, object], CallTree]]:
        """Yield a tree for each event and each value of the dimensions that a stack shares."""
        parts: dict[str, dict[Values, list[Series]]] = defaultdict(lambda: defaultdict(list))
        for one in self._dataset.series if series is None else series:
            parts[one.key.event][self._series_values(one)].append(one)
        for event, by_values in parts.items():
            if event not in self._stacked:
                of_event = (one for one in self._dataset.series if one.key.event == event)
                self._stacked[event] = has_stacks(of_event)
            for values, part in by_values.items():
                # A dimension of stacks sees every level of a recursion.
                tree = CallTree(
                    self.table,
                    event,
                    folds=folds and not self._of_stack,
                    with_stacks=self._stacked[event],
                )
                tree.add(part)
                shared = dict(zip(self._of_series, values, strict=True))
                if not self._of_stack:
                    yield shared, tree
                    continue
                for of_stack, ends in self._by_stack(tree).items():
                    own = dict(zip(self._of_stack, of_stack, strict=True))
                    yield shared | own, tree.part(ends, folds=folds)

    def _by_stack(self, tree: CallTree) -> dict[Values, list[End]]:
        parts: dict[Values, list[End]] = defaultdict(list)
        for end in tree.counted():
            stack = [tree.frames[number] for number in tree.path(end[0])]
            called = [frame for frame in stack if not frame.inlined]
            values = [
                dimension.value(stack if dimension.detail & _OF_INNERMOST else called)
                for dimension in self._of_stack.values()
            ]
            parts[tuple(values)].append(end)
        return parts

    def _needs_tree(self, series: Series) -> bool:
        """Whether the sampled offsets alone cannot tell the own cost, as they mostly can."""
        stacks = series.histogram.stack_tree
        return bool(
            self._of_stack or (stacks and stacks.has_symbolic_ends) or has_python_frames(stacks)
        )

    def _series_values(self, series: Series) -> Values:
        return tuple([dimension.value(series) for dimension in self._of_series.values()])

    def _leaf_values(self, innermost_first: Sequence[int]) -> Values | None:
        for outer in innermost_first:
            if not self.table.frames[outer].inlined:
                break
        return self._frame_values(outer, innermost_first[0])

    def _frame_values(self, outer: int, inner: int) -> Values | None:
        """Return the values of a frame that lies in the function `outer`, if it passes."""
        frames = self.table.frames
        if not frames[inner].passes_filter:
            return None
        return tuple([value(frames[inner if deep else outer]) for value, deep in self._getters])

    def _joined(self, shared: dict[str, object], of_frame: Values) -> Values:
        values = (*shared.values(), *of_frame)
        return self._arrange(values) if self._arrange else values
