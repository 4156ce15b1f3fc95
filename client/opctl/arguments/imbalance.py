"""The option of `report` that compares hosts or ranks, and printing what it asks for."""

import argparse
import sys

from opanalysis.aggregate import (
    SymbolFilter,
)
from opanalysis.dataset import Dataset
from opanalysis.load.selection import words_of
from opanalysis.render.spreadsheet import write_csv
from opanalysis.render.table import Report
from opanalysis.reports.imbalance import SPREAD_COLUMNS, UNITS, imbalance_report
from opanalysis.reports.view import View
from opcore.errors import UsageError
from opctl.arguments.stacks import COST_COLUMNS
from opctl.output import print_json

DEFAULT_GROUPING = "image,symbol"
_EITHER = "auto"


def add_imbalance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--imbalance",
        nargs="?",
        const=_EITHER,
        choices=(*UNITS, _EITHER),
        help="each symbol's minimum, mean and maximum over ranks if there are any, else over hosts",
    )


def check_imbalance(arguments: argparse.Namespace) -> None:
    for name in ("tree", "calls", "inclusive") if arguments.imbalance else ():
        if getattr(arguments, name) or name in words_of(arguments.sort):
            raise UsageError(f"--imbalance does not go with --{name}", "leave one of them out")


def print_imbalance(profile: Dataset, arguments: argparse.Namespace) -> Report:
    from opanalysis.render import imbalance  # Only this view pays for it.

    sort = tuple(words_of(arguments.sort))
    view = View(arguments.threshold or 0, arguments.limit, sort, arguments.reverse)
    report = imbalance_report(
        profile,
        None if arguments.imbalance == _EITHER else arguments.imbalance,
        DEFAULT_GROUPING if arguments.by is None else arguments.by,
        SymbolFilter(arguments.symbol, arguments.exclude_symbol),
        view,
    )
    if arguments.json:
        print_json(report)
    elif arguments.csv:
        build = ["build"] if "image" in report["by"] else []
        host = ["outlier_host"] if report["across"] == "rank" else []
        columns = [*report["by"], *build, "event", *COST_COLUMNS, *SPREAD_COLUMNS, *host]
        write_csv(columns, report["rows"], sys.stdout)
    else:
        print("\n".join(imbalance.render(report, full_names=arguments.full_names)))
    return report
