"""Dump, and rename the session 'current'. A running daemon goes on in a new one."""

import argparse

from opctl.arguments.control import add_control, client_for
from opctl.output import confirm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the session's new name")
    add_control(parser)


def run(arguments: argparse.Namespace) -> None:
    client_for(arguments).save(arguments.name)
    confirm(f"Saved. Read it with `opctl report --session {arguments.name}`.")
