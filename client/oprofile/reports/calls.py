"""The callers and callees of each row of a report by symbol."""

from collections import defaultdict
from collections.abc import Iterator

from opanalysis.graph.naming import TRUNCATED_FRAME, Detail, Frame, Naming
from opanalysis.graph.tree import NO_PARENT, CallTree
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opcore.model.images import ANON_IMAGE
from oprofile.reports.cells import Cells
from oprofile.reports.functions import Function, Functions


class Calls:
    """Making it adds to `functions` those that have no samples of their own."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        columns = functions.columns
        self._naming = Naming(columns.profile, Detail.ADDRESS, inline=False)
        namer_for = columns.profile.symbolizer.namer_for
        self._images = {
            (image.path, image.build, namer_for(store, image).checksums): (store, image)
            for store, image in referenced_images(columns.profile.series)
        }
        self.callers: dict[Function, dict[Function, Cells]] = defaultdict(dict)
        self.callees: dict[Function, dict[Function, Cells]] = defaultdict(dict)
        groups: dict[tuple[int, str, str], list[Series]] = defaultdict(list)
        for column, one in columns.numbered_series():
            if one.histogram.stacks:
                groups[column, one.key.app, one.key.event].append(one)
        for (column, app, event), series in groups.items():
            for caller, callee, counts in self._calls(app, event, series):
                if caller and callee:
                    cells = self.callees[caller].setdefault(callee, Cells(len(columns)))
                    self.callers[callee][caller] = cells
                    cells.count(column, *counts)

    def _calls(
        self, app: str, event: str, series: list[Series]
    ) -> Iterator[tuple[Function | None, Function | None, list[int]]]:
        """A stack counts once for a pair, however often recursion repeats it."""
        tree = CallTree(self._functions.columns.profile, event, self._naming)
        tree.add(series)
        numbers = {*tree.frame_numbers, *(end for arc in tree.arcs for end in arc)}
        known = {number: self._function(app, tree.frames[number]) for number in numbers}
        totals = tree.call_totals(
            lambda caller, callee: (None if caller == NO_PARENT else known[caller], known[callee])
        )
        yield from ((*pair, counts) for pair, counts in totals.items())
        for (caller, callee), counts in tree.arcs.items():
            yield known[caller], known[callee], counts

    def _function(self, app: str, frame: Frame) -> Function | None:
        if frame == TRUNCATED_FRAME:
            return None
        store, image = self._images[frame.image, frame.build, frame.checksums]
        is_named_jit = image.path == ANON_IMAGE and not frame.function.startswith(ANON_IMAGE)
        jit_name = frame.function if is_named_jit else None
        if self._functions.columns.pools_libraries and image.path != ANON_IMAGE:
            app = image.path
        return self._functions.find(app, store, image, frame.offset, jit_name)
