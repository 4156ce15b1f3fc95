"""Make the daemon read its config file again. If it refuses the file, nothing changes.

Options that were given to `opctl start` still override the file, until `opctl shutdown`.
"""

import argparse

from opctl.arguments.control import add_control, client_for
from opctl.output import confirm, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)


def run(arguments: argparse.Namespace) -> None:
    if overridden := client_for(arguments).reload():
        warn(
            f"what was given to `opctl start` overrides the file's {', '.join(overridden)}; "
            "`opctl shutdown` forgets it"
        )
    confirm("The config file is read.")
