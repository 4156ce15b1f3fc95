"""The options of `report` that show call stacks, and printing what they ask for."""

import argparse
import codecs
import sys
from itertools import islice

from opanalysis.dataset import Dataset
from opanalysis.render.spreadsheet import write_csv
from opanalysis.render.table import Report
from opanalysis.reports.rows import name_columns
from opanalysis.reports.tree import (
    BOTTOM_UP,
    READABLE_THRESHOLDS,
    TOP_DOWN,
    Shape,
    tree_report,
)
from opcore.errors import UsageError
from opctl.arguments.reading import add_inlining, count
from opctl.output import print_json, print_streamed_json

COST_COLUMNS = ("samples", "events", "percent")
INCLUSIVE_COLUMNS = tuple(f"inclusive_{name}" for name in COST_COLUMNS)
# Text is aligned, so all its rows are in memory at once. JSON and CSV are written as they come.
_MAX_DRAWN_ROWS = 200_000


def add_stacks(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("call stacks, if sampled with --callgraph")
    views = group.add_mutually_exclusive_group()
    views.add_argument(
        "--inclusive", action="store_const", const=True, help="order by the cost with callees"
    )
    views.add_argument(
        "--flat",
        dest="inclusive",
        action="store_const",
        const=False,
        help="leave out the inclusive columns, and the rows that only call",
    )
    views.add_argument(
        "--tree",
        nargs="?",
        const=TOP_DOWN,
        choices=(TOP_DOWN, BOTTOM_UP),
        help=f"the call tree, {TOP_DOWN} by default; --symbol chooses its roots",
    )
    views.add_argument(
        "--calls",
        action="append",
        metavar="GLOB",
        help="the callers and callees of a function, counted in samples; '*' for all functions",
    )
    group.add_argument("--depth", type=count, metavar="N", help="only N levels of a tree")
    group.add_argument(
        "--keep-recursion",
        action="store_true",
        help="in a tree, show each level of a function that calls itself",
    )
    add_inlining(group)


def check_stacks(arguments: argparse.Namespace) -> None:
    """Refuse an option that would be ignored."""
    if arguments.tree:
        view, unfit = "--tree", ["sort", "reverse"]
    elif arguments.calls:
        view, unfit = (
            "--calls",
            ["sort", "reverse", "depth", "keep_recursion", "symbol", "exclude_symbol"],
        )
        unfit += ["by"] * (arguments.by not in ("symbol", "image,symbol"))
    else:
        view, unfit = "a table", ["depth", "keep_recursion", "no_inline"]
    for name in unfit:
        if getattr(arguments, name):
            fit = "a table" if name in ("sort", "reverse") else "--tree"
            raise UsageError(
                f"--{name.replace('_', '-')} does not go with {view}",
                hint=f"leave it out, or use it with {fit}",
            )


def print_tree(profile: Dataset, arguments: argparse.Namespace) -> Report:
    from opanalysis.render import stacks  # Only the views of stacks pay for it.

    threshold = arguments.threshold
    if threshold is None and (arguments.json or arguments.csv):
        threshold = 0  # It is only for people that a whole tree is too long.
    shape = Shape(
        bottom_up=arguments.tree == BOTTOM_UP,
        symbol=arguments.symbol,
        exclude_symbol=arguments.exclude_symbol,
        threshold=threshold,
        depth=arguments.depth,
        limit=arguments.limit,
        inline=not arguments.no_inline,
        keep_recursion=arguments.keep_recursion,
    )
    report = tree_report(profile, arguments.by or "symbol", shape)
    if arguments.json:
        print_streamed_json(report)
    elif arguments.csv:
        costs = COST_COLUMNS + (INCLUSIVE_COLUMNS if arguments.tree == TOP_DOWN else ())
        columns = ["depth", *report["by"], "build", "is_inlined", "is_recursive", "event", *costs]
        columns += name_columns(report["by"]).values()
        write_csv(columns, report["rows"], sys.stdout)
    else:
        report["rows"] = list(islice(report["rows"], _MAX_DRAWN_ROWS + 1))
        if len(report["rows"]) > _MAX_DRAWN_ROWS:
            raise UsageError(
                f"this tree has more than {_MAX_DRAWN_ROWS:,} rows, which is too many to draw",
                hint="raise --threshold, give a --depth, or take it whole with --csv or --json",
            )
        is_unicode = codecs.lookup(sys.stdout.encoding).name == "utf-8"
        strokes = stacks.BOXES if is_unicode else stacks.ASCII
        lines = stacks.render_tree(report, full_names=arguments.full_names, strokes=strokes)
        if threshold is None and report["threshold"] > READABLE_THRESHOLDS[0]:
            lines.append(f"The threshold is {report['threshold']:g}%; a lower -t shows more.")
        print("\n".join(lines))
    return report


def print_calls(profile: Dataset, arguments: argparse.Namespace) -> Report:
    from opanalysis.render import stacks
    from opanalysis.reports.calls import calls_report, flattened

    report = calls_report(
        profile,
        arguments.calls,
        threshold=arguments.threshold or 0,
        limit=arguments.limit,
        inline=not arguments.no_inline,
    )
    if arguments.json:
        print_json(report)
    elif arguments.csv:
        columns = ["function", "function_image", "relation", "symbol", "image", "build"]
        columns += ["is_inlined", "event", *COST_COLUMNS, *INCLUSIVE_COLUMNS]
        write_csv(columns, flattened(report["rows"]), sys.stdout)
    else:
        print("\n".join(stacks.render_calls(report, full_names=arguments.full_names)))
    return report
