"""Completion for bash and zsh."""

import copy
import re
from argparse import ArgumentParser

import shtab

from opanalysis.dimensions import DIMENSIONS
from packager.programs import Program

_PATHS = {"DIR": shtab.DIRECTORY, "FILE": shtab.FILE, "PATH": shtab.FILE}
_WORDS = {"D": DIMENSIONS}


def scripts(program: Program) -> dict[str, str]:
    """Return the completion scripts, keyed by their paths in /usr/share."""
    parser = _with_hints(program.parser)
    parser.prog = program.name
    if program.commands:
        commands = parser.add_subparsers()
        for name, command in program.commands.items():
            commands.add_parser(
                name,
                help=command.summary,
                description=command.summary,
                parents=[_with_hints(command.parser)],
                add_help=False,
            )
    # shtab leaves option names unquoted, and zsh would take this one for a glob that fails.
    for_zsh = re.sub(r"(?<=[{,])-\?(?=[,}])", r"-\\?", shtab.complete(parser, "zsh"))
    return {
        f"bash-completion/completions/{program.name}": shtab.complete(parser, "bash"),
        f"zsh/site-functions/_{program.name}": for_zsh,
    }


def _with_hints(parser: ArgumentParser) -> ArgumentParser:
    """Return a copy in which each value completes as its placeholder suggests."""
    parser = copy.deepcopy(parser)
    for action in parser._actions:
        placeholder = re.sub(r"\[.*?\]", "", str(action.metavar))
        if placeholder in _PATHS:
            vars(action)["complete"] = _PATHS[placeholder]
        elif placeholder in _WORDS:
            action.choices = list(_WORDS[placeholder])
    return parser
