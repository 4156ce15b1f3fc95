"""Return once every sample taken before this call is synced to disk. Sampling goes on."""

import argparse

from opcore.patterns import split_images
from opctl.arguments.control import add_control, client_for
from opctl.output import confirm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)
    parser.add_argument(
        "--image",
        action="append",
        metavar="PATH",
        help="write only this application with its libraries and kernel time, or this library",
    )


def run(arguments: argparse.Namespace) -> None:
    written = client_for(arguments).dump(split_images(arguments.image))
    confirm(f"Wrote {written:,} more samples.")
