"""Delete saved sessions for good, and what was kept of binaries for them alone."""

import argparse

from opctl.arguments.control import add_control, client_for
from opctl.output import confirm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME", help="as `opctl sessions` lists it")
    add_control(parser)


def run(arguments: argparse.Namespace) -> None:
    client = client_for(arguments)
    for name in dict.fromkeys(arguments.names):
        client.remove(name)
        confirm(f"Removed {name}.")
