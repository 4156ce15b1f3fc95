"""The table of `opctl report`: a row for each combination of the dimensions, and each event."""

from collections import defaultdict
from collections.abc import Iterable

from opanalysis.aggregate import Aggregation, SymbolFilter, Values, warnings_on_workers
from opanalysis.dataset import Dataset
from opanalysis.dimensions import FrameDimension, of_scope
from opanalysis.reports.ratios import add_ratios
from opanalysis.reports.rows import Report, Row, RowNames, Total, build_of, warnings_about
from opanalysis.reports.timeline import describe_gaps, divide
from opanalysis.reports.view import View
from opanalysis.stacks import has_stacks
from opanalysis.times import format_utc
from opcore.model.images import Image

# What tells rows apart: values, build and event.
_Label = tuple[Values, str | None, str]


class FlatReport:
    """Where there are stacks, the `rows` have their inclusive cost too.

    `inclusive=True` insists on that and orders by it, and False leaves it out.
    """

    def __init__(
        self,
        profile: Dataset,
        by: str | Iterable[str],
        symbol_filter: SymbolFilter,
        inclusive: bool | None = None,
    ) -> None:
        self._profile, self._filter = profile, symbol_filter
        self._names = names = profile.dimensions(by)
        profile.require_loaded(["symbol"] if symbol_filter else [])
        if inclusive:
            profile.require_stacks()
        callers = bool(inclusive)
        if inclusive is None:  # Without a dimension of frames, it would equal the own cost.
            callers = bool(of_scope(FrameDimension, names)) and has_stacks(profile.series)
        aggregation = Aggregation(profile, names, symbol_filter, inclusive=callers)
        self._warnings = warnings_on_workers(profile) if callers else []
        self._images: dict[_Label, set[str]] = defaultdict(set)
        self._builds: dict[Image, str | None] = {}
        own: dict[_Label, list[int]] = defaultdict(lambda: [0, 0])
        for place, (samples, events) in aggregation.own().items():
            both = own[self._label(*place)]
            both[0] += samples
            both[1] += events
        self.rows = self._rows(own, aggregation.inclusive(self._label) if callers else None)
        shared = [name for name in (*names, "build") if name != "event"]
        self._warnings += add_ratios(profile, ((tuple(map(r.get, shared)), r) for r in self.rows))
        order = [event["name"] for event in profile.event_totals()]
        columns = *names, "build"
        self.rows.sort(
            key=lambda row: (
                row.get("time", ""),
                order.index(row["event"]),
                -row["inclusive_events" if inclusive else "events"],
                -row.get("inclusive_events", 0) - row["events"],
                *map(str, map(row.get, columns)),
            )
        )

    def describe(self, view: View | None = None) -> Report:
        """Return the rows with their context, as `opctl report --json` prints them."""
        profile, names = self._profile, self._names
        context = profile.context()
        left_out = _left_out(self.rows, context["events"]) if self._filter else []
        if "time" in names:
            gaps = describe_gaps(profile, divide(profile)) if self.rows else []
            context["gaps"] = [
                {"start": format_utc(start_ns), "end": format_utc(end_ns), "cause": cause}
                for start_ns, end_ns, cause in gaps
            ]
        report: Report = context | {
            "by": names,
            "why_empty": profile.why_empty,
            "hidden": {"symbol": left_out} if left_out else {},
            "warnings": [],
            "rows": self.rows,
        }
        report = view.apply(report) if view else report
        shown = (path for row in report["rows"] for path in self._images_of(row))
        return report | {"warnings": warnings_about(profile, shown) + self._warnings}

    def _label(self, image: Image, event: str, values: Values) -> _Label:
        if "image" not in self._names:
            self._images[values, None, event].add(image.path)
        elif image not in self._builds:
            self._builds[image] = build_of(image, self._names)
        return values, self._builds.get(image), event

    def _images_of(self, row: Row) -> Iterable[str]:
        if "image" in row:
            return [row["image"]]
        return self._images[tuple(row[name] for name in self._names), None, row["event"]]

    def _rows(
        self, own: dict[_Label, list[int]], inclusive: dict[_Label, list[int]] | None
    ) -> list[Row]:
        names, events = self._names, self._profile.event_totals()
        totals = {event["name"]: Total(event["name"], event["events"]) for event in events}
        row_names = RowNames(self._profile, names)
        rows = []
        for label in [*own, *(one for one in inclusive or () if one not in own)]:
            values, build, event = label
            row: Row = dict(zip(names, values, strict=True))
            if row_names:
                row |= row_names.of(row)
            if "image" in names:
                row["build"] = build
            row["event"] = event
            row |= totals[event].cost(own[label])
            if inclusive is not None:
                row |= totals[event].cost(inclusive[label], "inclusive_")
            rows.append(row)
        return rows


def _left_out(rows: list[Row], totals: list[Row]) -> list[Row]:
    """Return, for each event, what the rows lack of its total."""
    parts = []
    for total in totals:
        shown = [row for row in rows if row["event"] == total["name"]]
        if samples := total["samples"] - sum(row["samples"] for row in shown):
            events = total["events"] - sum(row["events"] for row in shown)
            percent = 100 * events / (total["events"] or 1)
            parts.append({"event": total["name"], "samples": samples, "percent": percent})
    return parts
