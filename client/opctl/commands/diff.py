"""Compare two profiles, and mark the changes that exceed noise.

OLD and NEW are each a session, an archive, a session directory, or a range SINCE..UNTIL:

  opctl diff                                the sessions previous and current
  opctl diff before.tar.zst after.tar.zst
  opctl diff --job 4711 --job 4712
  opctl diff yesterday..today today..

Write ./NAME for a path that is also a session's name. A range takes whole time slices, so two
ranges that meet within a slice both hold it. Without OLD and NEW, two values of --archive,
--session-dir, --session or --job name the sides. The other options apply to both sides.
"""

import argparse
import sys

from opanalysis.aggregate import (
    SymbolFilter,
)
from opanalysis.dataset import search_logs
from opanalysis.load.selection import words_of
from opanalysis.render import changes
from opanalysis.render.spreadsheet import write_csv
from opanalysis.reports.diff.comparison import RowFilter, compare
from opanalysis.reports.diff.noise import DEFAULT_TOLERANCE
from opanalysis.reports.diff.views import VIEWS
from opanalysis.warning_list import uncollapsed
from opcore.store.layout import CURRENT
from opctl.arguments import reading
from opctl.output import print_json, print_notes, warn

_PREVIOUS = "previous"
_COLUMNS = (
    *("build", "event", "old_samples", "old_events", "old_percent"),
    *("new_samples", "new_events", "new_percent"),
    *("change", "cost_change", "p_value", "significant"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", nargs="?", metavar="OLD", help=f"default: {_PREVIOUS}")
    parser.add_argument("new", nargs="?", metavar="NEW", help=f"default: {CURRENT}")
    group = reading.add_table(parser, default_grouping="symbol")
    parser.add_argument(
        "--inclusive",
        action="store_true",
        help="compare costs with all that is called; needs --callgraph when sampling",
    )
    parser.add_argument(
        "--view",
        choices=VIEWS,
        help="what to rank and test (default: cost; but share for ranges, or a daemon's sessions "
        "of an hour or more, whose lengths differ by over 2%%)",
    )
    parser.add_argument(
        "--tolerance",
        type=reading.percentage,
        default=DEFAULT_TOLERANCE,
        metavar="PERCENT",
        help=f"how far two runs of one program may differ (default: {DEFAULT_TOLERANCE:g})",
    )
    group.add_argument("--significant", action="store_true", help="only the marked changes")
    reading.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    old_name, new_name = _operands(arguments)
    old, new = reading.pair_from(arguments, old_name, new_name)
    passes = SymbolFilter(arguments.symbol, arguments.exclude_symbol)
    comparison = compare(
        (old_name, old),
        (new_name, new),
        arguments.by,
        passes,
        inclusive=arguments.inclusive,
        view=arguments.view,
        tolerance=arguments.tolerance,
        row_filter=RowFilter(arguments.threshold, arguments.limit, arguments.significant),
    )
    if arguments.json:
        print_json(comparison)
    elif arguments.csv:
        write_csv([*comparison["by"], *_COLUMNS], comparison["rows"], sys.stdout)
    else:
        lines = changes.render(
            comparison, full_names=arguments.full_names, is_filtered=bool(passes)
        )
        print("\n".join(lines))
    if arguments.verbose:
        print_notes(search_logs(old, new))
    all_warnings = uncollapsed(new.warnings) if arguments.verbose else []
    for warning in dict.fromkeys([*comparison["warnings"], *all_warnings]):
        warn(warning)


def _operands(arguments: argparse.Namespace) -> list[str]:
    """Return the two sides. Without OLD and NEW, an option that was given twice names them."""
    if arguments.old is None:
        for given in (arguments.archive, arguments.session_dir):
            if given and len(given) == 2:
                return [path if "/" in path else f"./{path}" for path in given]
        if len(sessions := words_of(arguments.session)) == 2:
            return sessions
        if len(jobs := words_of(arguments.job)) == 2:
            return [reading.JOB_OPERAND + job for job in jobs]
    return [arguments.old or _PREVIOUS, arguments.new or CURRENT]
