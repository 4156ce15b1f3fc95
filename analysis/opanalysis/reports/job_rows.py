"""Matches the rows that several stores, archives or kinds of reading give for one job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from opanalysis.reports.rows import Row
from opcore.store.job_record import MAX_ABSENCE_NS
from opcore.units import SECOND_NS


class JobRows:
    """Rows of a listing. Several may have one ID: on other clusters, or after a wrap-around."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._by_id: dict[str, list[Row]] = defaultdict(list)
        self.add(rows)

    def __iter__(self) -> Iterator[Row]:
        return (row for rows in self._by_id.values() for row in rows)

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._by_id[row["job_id"]].append(row)

    def take(self, row: Row) -> Row | None:
        """Remove and return the row that is of the same job as this one, if there is any."""
        rows = self._by_id.get(row["job_id"], [])
        fitting = [other for other in rows if _may_be_same(row, other)]
        found = min(fitting, key=lambda other: _seconds_between(row, other), default=None)
        if found is not None:
            rows.remove(found)
        return found


def _may_be_same(one: Row, other: Row) -> bool:
    def differ(key: str) -> bool:
        return bool(one.get(key) and other.get(key) and one[key] != other[key])

    apart = _seconds_between(one, other)
    is_other_owners = differ("uid") and apart > 0
    return not (differ("cluster") or is_other_owners) and apart < MAX_ABSENCE_NS / SECOND_NS


def _seconds_between(one: Row, other: Row) -> float:
    """Return the gap between two rows' times. It is negative where they overlap."""
    start, end = max(one["start"], other["start"]), min(one["end"], other["end"])
    return (datetime.fromisoformat(start) - datetime.fromisoformat(end)).total_seconds()
