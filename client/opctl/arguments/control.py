"""The options of every command that talks to the daemon."""

import argparse

from opcore.locations import DEFAULT_SESSION_DIR
from opctl.client import COMMAND_SECONDS, STATUS_SECONDS, Client


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_control(parser: argparse.ArgumentParser, default_dir: str = DEFAULT_SESSION_DIR) -> None:
    parser.add_argument(
        "--session-dir",
        metavar="DIR",
        help=f"where the samples are (default: $OPCTL_SESSION_DIR, or {default_dir}); "
        "%%H stands for the host name",
    )
    parser.add_argument(
        "--timeout",
        metavar="TIME",
        help=f"how long to wait for the daemon (default: {COMMAND_SECONDS:.0f}s; "
        f"{STATUS_SECONDS:.0f}s for status)",
    )


def timeout_from(arguments: argparse.Namespace) -> float | None:
    if arguments.timeout is None:
        return None
    from opcore.units import SECOND_NS, parse_duration_ns

    return parse_duration_ns(arguments.timeout) / SECOND_NS


def client_for(arguments: argparse.Namespace) -> Client:
    return Client(arguments.session_dir, timeout=timeout_from(arguments))
