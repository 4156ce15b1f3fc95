"""The options of every command that talks to the daemon."""

import argparse

from opcore.locations import DEFAULT_SESSION_DIR
from opctl.client import COMMAND_SECONDS, STATUS_SECONDS, Client


def add_session_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--session-dir",
        metavar="DIR",
        help=f"where the samples are (default: $OPCTL_SESSION_DIR, or {DEFAULT_SESSION_DIR}); "
        "%%H stands for the host name",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_control(parser: argparse.ArgumentParser) -> None:
    add_session_dir(parser)
    parser.add_argument(
        "--timeout",
        metavar="TIME",
        help=f"how long to wait for the daemon (default: {COMMAND_SECONDS:.0f}s; "
        f"{STATUS_SECONDS:.0f}s for status)",
    )


def client_for(arguments: argparse.Namespace) -> Client:
    if arguments.timeout is None:
        return Client(arguments.session_dir)
    from opcore.units import SECOND_NS, parse_duration_ns

    return Client(arguments.session_dir, timeout=parse_duration_ns(arguments.timeout) / SECOND_NS)
