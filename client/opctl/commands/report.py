"""Show where the time went. It reads the files alone: run `opctl dump` first for the latest."""

import argparse
import sys

from opanalysis.arranging.view import View
from opanalysis.render import table
from opanalysis.render.spreadsheet import write_csv
from opanalysis.selection import words_of
from opctl.arguments.reading import add_reading, add_table, profile_from
from opctl.output import print_json, print_notes, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = add_table(parser, default_grouping="image")
    group.add_argument(
        "--sort",
        action="append",
        metavar="KEY[,KEY]",
        help="order by samples, percent, an event, or a dimension of --by (default: percent)",
    )
    group.add_argument("-r", "--reverse", action="store_true", help="turn the order round")
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    sort = tuple(words_of(arguments.sort))
    view = View(arguments.threshold, arguments.limit, sort, arguments.reverse)
    profile = profile_from(arguments)
    report = view.apply(
        profile.report(
            arguments.by, symbol=arguments.symbol, exclude_symbol=arguments.exclude_symbol
        )
    )
    if arguments.json:
        print_json(report)
    elif arguments.csv:
        build = ["build"] if "image" in report["by"] else []
        columns = [*report["by"], *build, "event", "samples", "events", "percent"]
        write_csv(columns, report["rows"], sys.stdout)
    else:
        print("\n".join(table.render(report, full_names=arguments.full_names)))
    if arguments.verbose:
        print_notes(table.trails(profile))
    for warning in profile.warnings:
        warn(warning)
