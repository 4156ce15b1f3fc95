"""Stop sampling, dump, and return once the daemon is gone. Its options are forgotten."""

import argparse

from opctl.arguments.control import add_control, client_for
from opctl.output import confirm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)


def run(arguments: argparse.Namespace) -> None:
    client_for(arguments).shutdown()
    confirm("No daemon is running now.")
