"""The callers and callees of each row of a report by symbol."""

from collections import defaultdict
from collections.abc import Iterator

from opanalysis.aggregate import NO_PARENT, PLACEHOLDERS, CallTree
from opanalysis.profile import Series
from opcore.model.images import ImageKind
from oprofile.reports.cells import Cells
from oprofile.reports.functions import Function, Functions


class Calls:
    """The calls by function. Making it adds the callers without own samples to `functions`."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        columns = functions.columns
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
        """Yield each caller and callee. A stack counts once, even if recursion repeats them."""
        tree = CallTree(self._functions.table, event)
        tree.add(series)
        numbers = {*tree.frame_numbers, *(end for arc in tree.arcs for end in arc)}
        known = {number: self._function(app, number) for number in numbers}
        totals = tree.call_totals(
            lambda caller, callee: (None if caller == NO_PARENT else known[caller], known[callee])
        )
        yield from ((*pair, counts) for pair, counts in totals.items())
        for (caller, callee), counts in tree.arcs.items():
            yield known[caller], known[callee], counts

    def _function(self, app: str, number: int) -> Function | None:
        frame = self._functions.table.frames[number]
        if frame in PLACEHOLDERS:
            return None
        if self._functions.columns.pools_libraries and frame.kind is not ImageKind.JIT:
            app = frame.image
        return self._functions.find(app, number)
