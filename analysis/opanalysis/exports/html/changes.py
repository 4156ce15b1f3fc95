"""Which functions of a differential page changed by more than noise, as `opctl diff` decides."""

from opanalysis.dataset import Dataset
from opanalysis.exports.html.functions import Functions
from opanalysis.reports.diff.comparison import Comparison, compare_as_given
from opanalysis.reports.rows import Row


class Changes:
    def __init__(self, old: tuple[str, Dataset], new: tuple[str, Dataset], *, inline: bool) -> None:
        self._old, self._new, self._inline = old, new, inline
        self._rows: dict[bool, list[Row]] = {}
        # This one refuses two sides that cannot be compared, before any long work.
        overall = self._compare("event", inclusive=False)
        self.events: list[str] = overall["events"]
        self._view = {"view": overall["view"], "tolerance": overall["tolerance"]}

    def marks(self, event: str, functions: Functions, *, inclusive: bool) -> dict[str, object]:
        """Return the marks. An `unpaired` function is an address in a build of one side alone."""
        name = "inlined" if inclusive and self._inline else "symbol"
        if inclusive not in self._rows:
            self._rows[inclusive] = self._compare(f"image,{name}", inclusive=inclusive)["rows"]
        marks: dict[str, list[int]] = {"significant": [], "unpaired": []}
        for row in self._rows[inclusive]:
            if row["event"] == event and (row["significant"] or row["p_value"] is None):
                number = functions.find(row[name], row["image"], row["build"])
                if number is not None:
                    marks["significant" if row["significant"] else "unpaired"].append(number)
        return {**marks, **self._view}

    def _compare(self, by: str, *, inclusive: bool) -> Comparison:
        comparison = compare_as_given(self._old, self._new, by, inclusive=inclusive)
        warnings = self._new[1].warnings
        warnings += [one for one in comparison["warnings"] if one not in warnings]
        return comparison
