"""Finds the programs that pyproject.toml lists, and the argument parsers that they really use."""

import contextlib
import sys
import tomllib
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from typing import NoReturn
from unittest import mock

from opctl.cli import COMMANDS
from packager.project import SOURCES, SUMMARY


@dataclass(frozen=True)
class Command:
    summary: str
    parser: ArgumentParser


@dataclass(frozen=True)
class Program:
    name: str
    module: str
    function: str
    parser: ArgumentParser
    commands: dict[str, Command]

    @property
    def section(self) -> int:
        """Return the section of the manual that the program belongs in."""
        return 8 if self.module.startswith("opctld.") else 1


class _Parsing(BaseException):
    """Interrupts a program. It is no Exception, so that the program does not catch it."""

    def __init__(self, parser: ArgumentParser) -> None:
        self.parser = parser


def find_programs() -> list[Program]:
    listed = tomllib.loads((SOURCES / "pyproject.toml").read_text())["tool"]["opctl"]["programs"]
    return [
        describe(EntryPoint(name, f"{module}:main", "console_scripts"))
        for name, module in listed.items()
    ]


def describe(entry: EntryPoint) -> Program:
    main = entry.load()
    if entry.name != "opctl":
        return Program(entry.name, entry.module, entry.attr, _parser_of(main, entry.name), {})
    # To start fast, opctl has no parser of its own, and builds only that of the command it runs.
    parser = ArgumentParser(prog="opctl", description=f"{SUMMARY}.")
    parser.add_argument("-V", "--version", action="version", help="print the version")
    commands = {
        name: Command(summary, _parser_of(main, "opctl", name))
        for name, summary in COMMANDS.items()
    }
    return Program(entry.name, entry.module, entry.attr, parser, commands)


def _parser_of(main: Callable[[], object], *words: str) -> ArgumentParser:
    """Run a program up to where it would parse its arguments."""

    def interrupt(parser: ArgumentParser, *_: object, **__: object) -> NoReturn:
        raise _Parsing(parser)

    try:
        with (
            mock.patch.object(sys, "argv", [*words, "--help"]),
            mock.patch.object(ArgumentParser, "parse_known_args", interrupt),
            mock.patch.object(ArgumentParser, "parse_known_intermixed_args", interrupt),
            contextlib.suppress(SystemExit),
        ):
            main()
    except _Parsing as parsing:
        return parsing.parser
    sys.exit(f"packager: `{' '.join(words)} --help` used no argparse parser to make a manual from")
