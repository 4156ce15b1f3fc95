"""Stop sampling, dump, and return once the daemon is gone. Its options are forgotten.

If the disk is nearly full, it writes what fits and counts the rest as dropped. If the store cannot
be written at all, it stops sampling and fails; SIGTERM then ends the daemon without those samples.
"""

import argparse

from opctl.arguments.control import add_control, client_for
from opctl.output import confirm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)


def run(arguments: argparse.Namespace) -> None:
    client_for(arguments).shutdown()
    confirm("No daemon is running now.")
