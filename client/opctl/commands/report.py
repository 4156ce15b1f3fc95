"""Show where the time went. It reads the files alone: run `opctl dump` first for the latest.

A GLOB matches a function's whole name or a base name, so `Grid::relax` and `relax` both match
`mesh::Grid<int>::relax(int)`. It also matches the function's clones, OpenMP regions and inlined
copies, and Fortran names in any letter case.

With --tree, --symbol chooses the roots, --exclude-symbol drops whole stacks, and --limit keeps the
largest branches of each fork. --by image shows only the calls between images, --by line tells call
sites apart, and --by thread, rank or time makes a tree for each. --threshold is a share of the
tree: by default 0 for JSON and CSV, and for text 0.5, or up to 5 to stay within 200 rows.
"""

import argparse
import sys

from opanalysis.aggregate import (
    SymbolFilter,
)
from opanalysis.dataset import Dataset, search_logs
from opanalysis.dimensions import (
    parse_dimensions,
)
from opanalysis.load.selection import words_of
from opanalysis.render import table
from opanalysis.render.spreadsheet import write_csv
from opanalysis.reports.flat import FlatReport
from opanalysis.reports.rows import name_columns
from opanalysis.reports.view import View, has_inclusive, metric_columns
from opanalysis.warning_list import uncollapsed
from opcore.errors import UsageError
from opctl.arguments import imbalance, stacks
from opctl.arguments.reading import add_reading, add_table, profile_from
from opctl.output import print_json, print_notes, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = add_table(parser, default_grouping="image")
    group.add_argument(
        "--sort",
        action="append",
        metavar="KEY[,KEY]",
        help="order by samples, percent, inclusive, an event, or a dimension of --by",
    )
    group.add_argument("-r", "--reverse", action="store_true", help="turn the order round")
    imbalance.add_imbalance(parser)
    stacks.add_stacks(parser)
    add_reading(parser)
    # A tree has other defaults than a table.
    parser.set_defaults(by=None, threshold=None)


def run(arguments: argparse.Namespace) -> None:
    imbalance.check_imbalance(arguments)
    stacks.check_stacks(arguments)
    read = imbalance.read_for_imbalance if arguments.imbalance else profile_from
    profile = read(arguments, _dimensions(arguments))
    if arguments.imbalance:
        report = imbalance.print_imbalance(profile, arguments)
    elif arguments.tree:
        report = stacks.print_tree(profile, arguments)
    elif arguments.calls:
        report = stacks.print_calls(profile, arguments)
    else:
        report = _print_table(profile, arguments)
    if arguments.verbose:
        print_notes(search_logs(profile))
    for warning in uncollapsed(profile.warnings) if arguments.verbose else report["warnings"]:
        warn(warning)


def _dimensions(arguments: argparse.Namespace) -> list[str]:
    """Return all that the report will tell apart."""
    default = imbalance.DEFAULT_GROUPING if arguments.imbalance else "image"
    names = parse_dimensions(default if arguments.by is None else arguments.by)
    names += ["app"] if "time" in names else []  # A timeline names the busiest.
    views = arguments.symbol, arguments.exclude_symbol, arguments.tree, arguments.calls
    return [*names, "symbol"] if any(views) else names


def _print_table(profile: Dataset, arguments: argparse.Namespace) -> table.Report:
    sort = tuple(words_of(arguments.sort))
    if "inclusive" in sort and arguments.inclusive is False:
        raise UsageError("--sort inclusive does not go with --flat", hint="leave one of them out")
    view = View(arguments.threshold or 0, arguments.limit, sort, arguments.reverse)
    report = FlatReport(
        profile,
        "image" if arguments.by is None else arguments.by,
        SymbolFilter(arguments.symbol, arguments.exclude_symbol),
        True if "inclusive" in sort else arguments.inclusive,
    ).describe(view)
    is_timeline = set(report["by"]) - {"event"} == {"time"} and view == View()
    if arguments.json:
        print_json(report)
    elif arguments.csv:
        build = ["build"] if "image" in report["by"] else []
        columns = [*report["by"], *build, "event", *stacks.COST_COLUMNS]
        columns += stacks.INCLUSIVE_COLUMNS if has_inclusive(report) else ()
        columns += name_columns(report["by"]).values()
        columns += [metric for _, metric in metric_columns(report)]
        write_csv(columns, (row | row.get("metrics", {}) for row in report["rows"]), sys.stdout)
    elif is_timeline and report["rows"] and not has_inclusive(report):
        from opanalysis.render import timeline

        print("\n".join(timeline.render(report, profile)))
    else:
        print("\n".join(table.render(report, full_names=arguments.full_names)))
    return report
