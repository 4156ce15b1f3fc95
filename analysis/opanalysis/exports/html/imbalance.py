"""What the page shows of the differences between ranks, and between hosts."""

from typing import Any

from opanalysis.dataset import Dataset
from opanalysis.exports.html.functions import Functions
from opanalysis.exports.html.packing import Column
from opanalysis.reports.imbalance import (
    Imbalance,
    hosts_of_ranks,
    jobs_with_ranks,
    series_by_unit,
    units_of,
)

_MOST_ROWS = 100
_MOST_CELLS = 500_000
_FACTS = ("min", "mean", "max", "excess", "is_significant")


def imbalances(profile: Dataset, event: str, functions: Functions) -> dict[str, Any]:
    """Return the spread across ranks, if they are of one job, and across hosts."""
    kinds = ["rank", "host"] if jobs_with_ranks(profile) == 1 else ["host"]
    return {
        across: _across(profile, event, across, functions)
        for across in kinds
        if units_of(profile, across, event)[1:]
    }


def _across(profile: Dataset, event: str, across: str, functions: Functions) -> dict[str, Any]:
    imbalance = Imbalance(
        profile, event, series_by_unit(profile, across, event), ["image", "symbol"]
    )
    units = imbalance.units
    every_row = imbalance.rows()
    rows = [
        (number, row)
        for row in every_row[: min(_MOST_ROWS, _MOST_CELLS // len(units) + 1)]
        if (number := functions.find(row["symbol"], row["image"], row["build"])) is not None
    ]
    labels = [((row["image"], row["symbol"]), row["build"]) for _, row in rows]
    costs = [[sums[at][1] if at in sums else 0 for at in labels] for sums in imbalance.costs()]
    names = list(map(str, units))
    if across == "rank":
        hosts = hosts_of_ranks(profile) if len(profile.coverage.hosts) > 1 else {}
        names = [f"rank {u} on {hosts[int(u)]}" if int(u) in hosts else f"rank {u}" for u in names]
    return {
        "units": names,
        "symbols": len(every_row),
        "rows": [
            {name: row[name] for name in _FACTS}
            | {
                "function": number,
                "outlier": None if row["outlier"] is None else units.index(row["outlier"]),
                "costs": Column([one[index] for one in costs]),
            }
            for index, (number, row) in enumerate(rows)
        ],
    }
