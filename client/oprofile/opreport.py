"""Show where the time went, in OProfile's layouts. It reads the files alone, and never dumps.

opreport                                 each application, with its libraries
opreport -l ./app                        one application's functions
opreport -l { session:previous } { }     what changed since the run before

A sample must match every word of the specification, and one value of a word's list. A bare name is
an application with its libraries, or a library; it may be a glob, and several add up. image: and
lib-image: match only an application, or only the file that was sampled. session: defaults to
'current', or to all of an archive. cpu:, tgid: and tid: need samples that were kept apart.

Events, CPUs, processes or threads become columns. If several of them vary, use --merge or --xml.
"""

import argparse
import os
import sys
from collections.abc import Iterator

from opanalysis.profile import has_arcs, has_stacks, referenced_images
from opcore.errors import OpctlError, UsageError
from opctl.cli import Parser
from opctl.output_file import opened
from oprofile.reports import options, summary, symbols
from oprofile.reports.columns import Columns
from oprofile.reports.functions import SORT_KEYS, Functions
from oprofile.reports.reading import Reader
from oprofile.reports.xml import Document
from oprofile.shared import note_ignored, run_program

_PROGRAM = "opreport"
_SWITCHES = {
    "-l --symbols": "a row for each function",
    "-d --details": "and one for each address; implies -l",
    "-c --callgraph": "with callers and callees; implies -l",
    "-g --debug-info": "add the file and line",
    "-w --show-address": "add the address",
    "-a --accumulated": "add running totals",
    "-r --reverse-sort": "turn the order round",
    "-% --global-percent": "nested rows show their share of everything, not of their parent",
    "-f --long-filenames": "show whole paths",
    "-n --no-header": "print the rows alone",
    "-X --xml": "print XML; implies -l",
}
_NEED_SYMBOLS = ("debug_info", "show_address", "accumulated", "include_symbols", "exclude_symbols")
_CLASHES = (("callgraph", "details"), ("xml", "accumulated"), ("xml", "global_percent"))


def main() -> int:
    return run_program(_PROGRAM, _run)


def _parser() -> Parser:
    parser = options.reading_parser(_PROGRAM, __doc__)
    for flags, text in _SWITCHES.items():
        parser.add_argument(*flags.split(), action="store_true", help=text)
    options.add_symbol_options(parser)
    options.add_threshold(parser, "rows")
    options.add_choices(parser, "-s", "--sort", choices=SORT_KEYS, help="order functions by")
    parser.add_argument("-o", "--output-file", metavar="FILE", help="write to this file")
    return parser


def _run() -> None:
    arguments = _parser().parse_intermixed_args()
    reader = Reader(_PROGRAM, arguments)
    _check(arguments, compares=reader.old is not None)
    with reader.reporting():
        text = "".join(f"{line}\n" for line in _lines(reader, arguments))
        with opened(arguments.output_file or "-") as file:
            file.write(text.encode(sys.stdout.encoding, "backslashreplace"))
            file.flush()


def _check(arguments: argparse.Namespace, *, compares: bool) -> None:
    def flag(name: str) -> str:
        return "--" + name.replace("_", "-")

    given = {name for name, value in vars(arguments).items() if value}
    nested = sorted(given & {"details", "callgraph", "xml"})
    for first, second in _CLASHES:
        if {first, second} <= given:
            raise UsageError(f"{flag(first)} does not go with {flag(second)}", "leave one out")
    if compares and (nested or not arguments.symbols):
        raise UsageError(
            "profiles are compared by symbol alone", hint="give -l, without -d, -c or -X"
        )
    if arguments.global_percent and arguments.symbols and not nested:
        raise UsageError("--global-percent changes nothing in a plain -l", "leave it out")
    arguments.symbols = arguments.symbols or bool(nested)
    for name in _NEED_SYMBOLS:
        if name in given and not arguments.symbols:
            raise UsageError(f"{flag(name)} applies to functions", hint="add -l")
    if arguments.xml and arguments.sort:
        note_ignored(_PROGRAM, "--sort", "XML has an order of its own")


def _lines(reader: Reader, arguments: argparse.Namespace) -> Iterator[str]:
    profile = reader.read(reader.new)
    columns = Columns(profile, arguments.merge, takes_any=arguments.xml)
    if not (arguments.no_header or arguments.xml):
        yield from columns.heading()
    if not arguments.symbols:
        yield from summary.render(columns, arguments)
        return
    functions = Functions(columns, arguments)
    if arguments.callgraph and not (has_stacks(profile.series) or has_arcs(profile.series)):
        reader.warnings.append("these samples have no calls; take them with --callgraph")
    sides = [functions]
    if arguments.xml:
        yield from Document(functions, arguments).lines()
    elif arguments.callgraph:
        yield from symbols.render_calls(functions, arguments)
    elif reader.old:
        old = Functions(Columns(reader.read(reader.old), arguments.merge), arguments)
        _require_alike(old.columns, columns)
        yield from symbols.render_changes(old, functions, arguments)
        sides.append(old)
    else:
        yield from symbols.render(functions, arguments)
    reader.hidden_images = _hidden_images(sides)
    if not any(side.listed() for side in sides):
        raise OpctlError("no function with samples is left", hint="check -i and -e")


def _hidden_images(sides: list[Functions]) -> set[str]:
    """Return the paths of which no row was shown, if any row was. Two sides pair by base name."""
    name_of = os.path.basename if sides[1:] else str
    shown = {name_of(f.image.path) for side in sides for f in side.listed() if f.is_shown}
    paths = {i.path for side in sides for _, i in referenced_images(side.columns.profile.series)}
    return {path for path in paths if shown and name_of(path) not in shown}


def _require_alike(old: Columns, new: Columns) -> None:
    """Fail if the columns differ. A single one may, so that two CPUs or threads compare."""
    places = [[column.place for column in side.listed] for side in (old, new)]
    if (len(old), len(new)) != (1, 1) and places[0] != places[1]:
        raise OpctlError(
            f"the old profile has the columns {', '.join(old.titles())}, "
            f"and the new one {', '.join(new.titles())}",
            hint="add --merge all, or choose one event with event:NAME",
        )
