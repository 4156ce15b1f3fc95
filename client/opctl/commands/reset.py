"""Empty the session 'current'. Saved sessions and settings stay, and so does sampling."""

import argparse

from opctl.arguments.control import add_control, client_for
from opctl.output import confirm, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)


def run(arguments: argparse.Namespace) -> None:
    client = client_for(arguments)
    client.reset()
    for line in client._skipped_hosts:
        warn(line)
    if not client._skipped_hosts:
        confirm("The current session is empty.")
