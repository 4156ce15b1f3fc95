"""What all of OProfile's commands share. It stays free of opanalysis, so that they start fast."""

import argparse
import os
from collections.abc import Callable

from opcore import VERSION
from opcore.errors import OpctlError
from opcore.locations import DEFAULT_SESSION_DIR, RECORD_DIR, session_directory
from opcore.text import printable
from opctl.cli import Parser, guarded
from opctl.streams import tell
from oprofile.daemonrc import Daemonrc

# Where OProfile's own tools left their samples. These are read, and never written.
OLD_LOCAL_DIR = "oprofile_data"
OLD_SYSTEM_DIR = "/var/lib/oprofile"


def run_program(program: str, run: Callable[[], int | None]) -> int:
    """Run the body of a main(). Every error exits with 1, the only status old scripts know."""

    def attempt() -> int:
        try:
            return run() or 0
        except OpctlError as error:
            error.exit_status = 1
            raise

    return guarded(program, attempt)


def make_parser(program: str, description: str | None, *help_flags: str) -> Parser:
    """Return a parser with --help, -? and --version. `help_flags` can add -h where it is free."""
    parser = Parser(program, description or "", add_help=False)
    parser.add_argument(*help_flags, "-?", "--help", action="help", help="show this help")
    version = f"{program}: opctl {VERSION}"
    parser.add_argument(
        "-v", "--version", action="version", version=version, help="show the version"
    )
    return parser


def add_usage(parser: argparse.ArgumentParser) -> None:
    class Usage(argparse.Action):
        def __call__(self, *_: object, **__: object) -> None:
            print(parser.format_usage(), end="", flush=True)
            parser.exit()

    parser.add_argument("-u", "--usage", action=Usage, nargs=0, help="show the usage line")


def add_ignored(parser: argparse.ArgumentParser, *flags: str, why: str, metavar: str = "") -> None:
    """Add an option that is accepted with a note. With a `metavar`, it takes a value."""

    class Ignore(argparse.Action):
        def __call__(self, _: object, __: object, ___: object, flag: str | None = None) -> None:
            note_ignored(parser.prog, flag or flags[-1], why)

    parser.add_argument(
        *flags,
        action=Ignore,
        nargs=None if metavar else 0,
        metavar=metavar or None,
        default=argparse.SUPPRESS,
        help=f"ignored: {why}",
    )


def note_ignored(program: str, option: str, why: str) -> None:
    note(program, f"{option} is ignored: {why}")


def note(program: str, message: str) -> None:
    """Print one line on standard error."""
    tell(f"{program}: {printable(message)}")


def reading_directory(given: str | None) -> str:
    """Return the directory for the report tools: `opctl`'s choice, or else OProfile's.

    Samples in the working directory come before the machine's, whichever tool took them.
    """
    if given is not None or os.environ.get("OPCTL_SESSION_DIR"):
        return session_directory(given)
    for local in (RECORD_DIR, OLD_LOCAL_DIR):
        if os.path.isdir(local):
            return session_directory(local)
    if remembered := Daemonrc.load().live_session_dir():
        return remembered
    is_old = not os.path.isdir(DEFAULT_SESSION_DIR) and os.path.isdir(OLD_SYSTEM_DIR)
    return OLD_SYSTEM_DIR if is_old else DEFAULT_SESSION_DIR
