"""The options that several of the report tools have."""

import argparse
import re
from collections.abc import Callable, Sequence

from opcore import patterns
from opcore.text import nearest
from opctl.arguments.reading import percentage
from opctl.cli import Parser
from oprofile.shared import make_parser
from oprofile.specification import TAGS

MERGES = ("cpu", "tid", "tgid", "lib", "unitmask", "all")


def reading_parser(program: str, description: str | None) -> Parser:
    parser = make_parser(program, description, "-h", "--usage")
    parser.usage = "%(prog)s [OPTIONS] [SPECIFICATION ...]"
    parser.add_argument(
        "specification",
        nargs="*",
        metavar="SPECIFICATION",
        help=f"a program or library, or TAG:VALUE[,VALUE] with one of {', '.join(TAGS)}",
    )
    group = parser.add_argument_group("finding files")
    group.add_argument(
        "--session-dir",
        metavar="DIR",
        help="where the samples are, in opctl's format or OProfile's (default: as for opctl, "
        "then ./oprofile_data and /var/lib/oprofile)",
    )
    add_list(group, "-p", "--image-path", metavar="DIRS", help="also look for files below these")
    group.add_argument("-R", "--root", metavar="DIR", help="a copy of the profiled machine's /")
    add_list(group, "--debug-file", metavar="FILES", help="each for the image of the same build")
    group.add_argument("--vmlinux", metavar="FILE", help="the kernel with its debug data")
    group.add_argument(
        "-V",
        "--verbose",
        nargs="?",
        const="all",
        metavar="LIST",
        help="tell where files were looked for, whatever the LIST",
    )
    return parser


def add_list(
    parser: argparse._ActionsContainer,
    *flags: str,
    metavar: str,
    help: str,
    split: Callable[[str], list[str]] = patterns.split_entries,
) -> None:
    """Add an option that may be repeated, and may hold commas."""
    parser.add_argument(*flags, action="extend", type=split, default=[], metavar=metavar, help=help)


def add_choices(
    parser: argparse._ActionsContainer, *flags: str, choices: Sequence[str], help: str
) -> None:
    def split(text: str) -> list[str]:
        for word in (words := text.split(",")):
            if word not in choices:
                cure = nearest(word, list(choices)) or f"choose from {', '.join(choices)}"
                raise argparse.ArgumentTypeError(f"{word!r} is not known; {cure}")
        return words

    add_list(parser, *flags, metavar="LIST", help=f"{help}: {', '.join(choices)}", split=split)


def add_exclude_dependent(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "-x",
        "--exclude-dependent",
        action="store_true",
        help="leave out each application's libraries and kernel time",
    )


def add_threshold(parser: argparse._ActionsContainer, what: str) -> None:
    parser.add_argument(
        "-t",
        "--threshold",
        type=percentage,
        default=0,
        metavar="PERCENT",
        help=f"leave out {what} with a smaller share",
    )


def add_symbol_options(parser: argparse._ActionsContainer) -> None:
    for flags, text in (("-i --include-symbols", "only"), ("-e --exclude-symbols", "all but")):
        text += " these functions, by name, mangled name, base name or glob"
        add_list(parser, *flags.split(), metavar="NAMES", help=text, split=_split_symbols)
    add_exclude_dependent(parser)
    add_choices(parser, "-m", "--merge", choices=MERGES, help="add up what was kept apart")
    parser.add_argument(
        "-D",
        "--demangle",
        choices=("none", "normal", "smart"),
        default="normal",
        help="how to show C++ names; smart shortens long ones",
    )


def _split_symbols(text: str) -> list[str]:
    """Split at commas, but not at those of a template or a parameter list."""
    names, depth = [""], 0
    for piece in re.split(r"(operator[<>=-]+|[<>(),])", text):
        depth += (piece in ("<", "(")) - (piece in (">", ")"))
        if piece == "," and depth <= 0:
            names.append("")
        else:
            names[-1] += piece
    return [name.strip() for name in names if name.strip()]
