"""Stop sampling, dump, and release the hardware counters. The daemon stays."""

import argparse

from opctl.arguments.control import add_control, client_for
from opctl.output import confirm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)


def run(arguments: argparse.Namespace) -> None:
    client_for(arguments).stop()
    confirm("Sampling is off.")
