"""Which functions of a differential page changed by more than noise, as `opctl diff` decides."""

from collections.abc import Callable
from operator import itemgetter

from opanalysis.dataset import Dataset
from opanalysis.exports.html.functions import Functions
from opanalysis.reports.diff.comparison import Comparison, compare_as_given
from opanalysis.reports.rows import Row


class Changes:
    def __init__(self, old: tuple[str, Dataset], new: tuple[str, Dataset], *, inline: bool) -> None:
        self._old, self._new, self._inline = old, new, inline
        self._rows: dict[tuple[str, bool], list[Row]] = {}
        # This one refuses two sides that cannot be compared, before any long work.
        overall = self._compare("event", inclusive=False)
        self.events: list[str] = overall["events"]
        self._view = {
            "view": overall["view"],
            "viewReason": overall["view_reason"],
            "tolerance": overall["tolerance"],
            "elapsedSeconds": [overall[side]["elapsed_seconds"] for side in ("old", "new")],
        }

    def marks(self, event: str, functions: Functions, *, has_stacks: bool) -> dict[str, object]:
        """Return the marks. An `unpaired` function is an address in a build of one side alone."""
        name = "inlined" if has_stacks and self._inline else "symbol"

        def marked(is_wanted: Callable[[Row], bool], *, inclusive: bool) -> list[int]:
            if (name, inclusive) not in self._rows:
                comparison = self._compare(f"image,{name}", inclusive=inclusive)
                self._rows[name, inclusive] = comparison["rows"]
            rows = (r for r in self._rows[name, inclusive] if r["event"] == event and is_wanted(r))
            numbers = (functions.find(row[name], row["image"], row["build"]) for row in rows)
            return [number for number in numbers if number is not None]

        return {
            "changedTotal": marked(itemgetter("significant"), inclusive=has_stacks),
            "changedSelf": marked(itemgetter("significant"), inclusive=False),
            "unpaired": marked(lambda row: row["p_value"] is None, inclusive=has_stacks),
            **self._view,
        }

    def _compare(self, by: str, *, inclusive: bool) -> Comparison:
        comparison = compare_as_given(self._old, self._new, by, inclusive=inclusive, is_quiet=True)
        warnings = self._new[1].warnings
        warnings += [one for one in comparison["warnings"] if one not in warnings]
        return comparison
