"""The option of `report` that compares hosts, ranks or threads, and printing what it asks for."""

import argparse
import sys

from opanalysis.aggregate import (
    SymbolFilter,
)
from opanalysis.dataset import Dataset
from opanalysis.load.selection import words_of
from opanalysis.render.spreadsheet import write_csv
from opanalysis.render.table import Report
from opanalysis.reports.imbalance import (
    NEEDED_DIMENSIONS,
    OUTLIER_COLUMNS,
    SPREAD_COLUMNS,
    UNITS,
    imbalance_report,
    several_of,
)
from opanalysis.reports.view import View
from opanalysis.reports.workers import THREAD_DIMENSIONS
from opcore.errors import UsageError
from opctl.arguments.reading import profile_from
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
        help="each symbol's minimum, mean and maximum over ranks if there are several, "
        "else over hosts, else over threads",
    )


def check_imbalance(arguments: argparse.Namespace) -> None:
    if not arguments.imbalance:
        return
    for name in ("tree", "calls"):
        if getattr(arguments, name):
            raise UsageError(f"--imbalance does not go with --{name}", "leave one of them out")
    if "inclusive" in words_of(arguments.sort):
        raise UsageError(
            "--imbalance does not go with --sort inclusive",
            hint="use --inclusive, with --sort samples for the largest first",
        )


def read_for_imbalance(arguments: argparse.Namespace, by: list[str]) -> Dataset:
    """Read the samples, keeping threads apart only if they will be compared.

    Those of a whole cluster would take much memory, so the default reads one host a second time.
    """
    by = [*by, *NEEDED_DIMENSIONS]
    if arguments.imbalance != "thread":
        profile = profile_from(arguments, by)
        if arguments.imbalance != _EITHER or several_of(profile):
            return profile
    return profile_from(arguments, [*by, *THREAD_DIMENSIONS])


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
        inclusive=bool(arguments.inclusive),
    )
    if arguments.json:
        print_json(report)
    elif arguments.csv:
        build = ["build"] if "image" in report["by"] else []
        columns = [*report["by"], *build, "event", *COST_COLUMNS, *SPREAD_COLUMNS]
        columns += OUTLIER_COLUMNS[report["across"]]
        write_csv(columns, report["rows"], sys.stdout)
    else:
        print("\n".join(imbalance.render(report, full_names=arguments.full_names)))
    return report
