"""What the rows of a tree, and of a list of callers and callees, have in common."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opanalysis.graph.naming import Frame

Row = dict[str, Any]


class Total(NamedTuple):
    """All the selected samples of one event, of which every percentage is a share."""

    event: str
    events: int

    def cost(self, counts: Sequence[int] | None, prefix: str = "") -> Row:
        """The keys for samples and events. None stands for a cost that cannot be known."""
        values = (*counts, 100 * counts[1] / (self.events or 1)) if counts else (None,) * 3
        keys = (prefix + key for key in ("samples", "events", "percent"))
        return dict(zip(keys, values, strict=True))


class Hidden:
    """Adds up what each option leaves out, as the key `hidden` of a report has it."""

    def __init__(self) -> None:
        self._parts: dict[str, dict[str, Row]] = {}

    def add(self, option: str, total: Total, samples: int, events: int, rows: int = 0) -> None:
        empty = {"event": total.event, "samples": 0, "percent": 0} | ({"rows": 0} if rows else {})
        part = self._parts.setdefault(option, {}).setdefault(total.event, empty)
        part["samples"] += samples
        part["percent"] += 100 * events / (total.events or 1)
        if rows:
            part["rows"] += rows

    def by_option(self) -> dict[str, list[Row]]:
        return {option: list(parts.values()) for option, parts in self._parts.items()}


def identity(frame: Frame) -> Row:
    return {"symbol": frame.function, "image": frame.image, "build": frame.build}
