"""Show where the time went. It reads the files alone: run `opctl dump` first for the latest."""

import argparse

from opanalysis.dimensions import DIMENSIONS
from opanalysis.render import table
from opctl.arguments.control import add_json
from opctl.arguments.reading import add_reading, profile_from
from opctl.output import print_json, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    grouping = parser.add_mutually_exclusive_group()
    grouping.add_argument(
        "--by",
        default="image",
        metavar="D[,D]",
        help=f"group by any of {', '.join(DIMENSIONS)} (default: image)",
    )
    grouping.add_argument(
        "-l",
        "--symbols",
        dest="by",
        action="store_const",
        const="image,symbol",
        help="the same as --by image,symbol",
    )
    add_json(parser)
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    profile = profile_from(arguments)
    report = profile.report(arguments.by)
    if arguments.json:
        print_json(report)
    else:
        print(*table.render(report), sep="\n")
    for warning in report["warnings"]:
        warn(warning)
