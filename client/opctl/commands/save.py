"""Dump, and rename the session 'current'. A running daemon goes on in a new one."""

import argparse

from opctl.arguments.control import add_control, client_for
from opctl.output import confirm, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the session's new name")
    add_control(parser)


def run(arguments: argparse.Namespace) -> None:
    client = client_for(arguments)
    client.save(arguments.name)
    for line in client._skipped_hosts:
        warn(line)
    confirm(f"Saved. Read it with `opctl report --session {arguments.name}`.")
