"""Show samples beside the source or the assembly, in OProfile's layouts.

opannotate --source ./app
opannotate --source --output-dir annotated
opannotate --assembly -i relax ./app
"""

import argparse
import fnmatch
import itertools
import os
import shlex
import sys

from opanalysis.reports.annotation.instructions import SourceFiles
from opcore.errors import OpctlError, UsageError
from opcore.text import printable
from opctl.cli import Parser
from opctl.output_file import opened
from oprofile.reports import options
from oprofile.reports.columns import Columns
from oprofile.reports.functions import Functions, ordered
from oprofile.reports.listings import AnnotatedFile, Listings, comment
from oprofile.reports.reading import Reader
from oprofile.shared import run_program

_PROGRAM = "opannotate"
_LISTS = {
    "-d --search-dirs": ("DIRS", "where the sources are now"),
    "-b --base-dirs": ("DIRS", "take these off the front of each source's path; needs -d"),
    "--include-file": ("GLOBS", "only these source files"),
    "--exclude-file": ("GLOBS", "all but these source files"),
}


def main() -> int:
    return run_program(_PROGRAM, _run)


def _parser() -> Parser:
    parser = options.reading_parser(_PROGRAM, __doc__)
    parser.add_argument("-s", "--source", action="store_true", help="show the source")
    parser.add_argument(
        "-a", "--assembly", action="store_true", help="show the assembly; with -s, both"
    )
    parser.add_argument("-o", "--output-dir", metavar="DIR", help="write a file for each source")
    for flags, (metavar, text) in _LISTS.items():
        options.add_list(parser, *flags.split(), metavar=metavar, help=text)
    options.add_list(
        parser,
        "--objdump-params",
        metavar="WORDS",
        help="disassemble with objdump, and give it these",
        split=shlex.split,
    )
    options.add_symbol_options(parser)
    options.add_threshold(parser, "source files, or with -a functions,")
    return parser


def _run() -> None:
    words = sys.argv[1:]
    if "--objdump-params" in words[:-1]:  # Its value begins with a dash, like an option.
        at = words.index("--objdump-params")
        words[at : at + 2] = ["=".join(words[at : at + 2])]
    arguments = _parser().parse_intermixed_args(words)
    _check(arguments)
    reader = Reader(_PROGRAM, arguments)
    with reader.reporting():
        columns = Columns(reader.only(), [*arguments.merge, "lib"])
        functions = Functions(columns, arguments)
        sources = SourceFiles(
            columns.profile.symbolizer,
            arguments.search_dirs,
            reader.root,
            reader.warnings.append,
            arguments.base_dirs,
        )
        for function in functions.listed():
            for address in itertools.islice(function.at, 1):
                sources.add_code(function.origin.store, function.image, address)
        listings = Listings(functions, sources, arguments.base_dirs)
        heading = _heading(columns, arguments)
        if arguments.assembly:
            _write("-", heading + _assembly(functions, listings, arguments))
        else:
            _write_sources(functions, listings, heading, arguments)


def _check(arguments: argparse.Namespace) -> None:
    if not (arguments.source or arguments.assembly):
        raise UsageError("there is nothing to show", hint="give --source, --assembly or both")
    if arguments.base_dirs and not arguments.search_dirs:
        raise UsageError("--base-dirs needs --search-dirs", hint="say where the sources are now")
    if arguments.objdump_params and not arguments.assembly:
        raise UsageError("--objdump-params applies to assembly", hint="add --assembly")
    for name in ("output_dir", "include_file", "exclude_file"):
        if arguments.assembly and getattr(arguments, name):
            flag = "--" + name.replace("_", "-")
            raise UsageError(f"{flag} does not go with --assembly", hint="leave one out")


def _heading(columns: Columns, arguments: argparse.Namespace) -> list[str]:
    kinds = [kind for kind in ("source", "assembly") if getattr(arguments, kind)]
    parts = "functions" if arguments.assembly else "files"
    least = f" that have {arguments.threshold:g}% of the samples" if arguments.threshold else ""
    return comment(
        [
            printable(" ".join(["Command line:", _PROGRAM, *sys.argv[1:], ""])),
            "",
            "The margin has samples, and their share of all that are selected.",
            f"Shown: {' and '.join(kinds)}",
            f"Of: the sampled {parts}{least}",
            "",
            *columns.heading(),
        ]
    )


def _assembly(functions: Functions, listings: Listings, arguments: argparse.Namespace) -> list[str]:
    lines = []
    for function in ordered(functions.listed()):
        if function.cells.reaches(arguments.threshold, functions.total):
            own = listings.assembly(
                function, arguments.objdump_params, with_source=arguments.source
            )
            lines += ["", *own] if own else []
    if not lines:
        raise OpctlError(
            "there is no assembly to show",
            hint="check -i, -e and -t, and give the binaries' folder with --image-path",
        )
    return lines


def _write_sources(
    functions: Functions, listings: Listings, heading: list[str], arguments: argparse.Namespace
) -> None:
    if not (files := listings.files()):
        raise OpctlError(
            "no selected sample has a source line",
            hint="build with -g, give a --debug-file, or use --assembly",
        )
    chosen = [
        file
        for file in files
        if file.total.reaches(arguments.threshold, functions.total)
        and _matches(file, arguments.include_file or ["*"])
        and not _matches(file, arguments.exclude_file)
    ]
    if not chosen:
        raise OpctlError("no source file is left", "check -t, --include-file and --exclude-file")
    found = [(file, lines) for file in chosen if (lines := listings.source(file)) is not None]
    if not found:
        raise OpctlError(
            "none of the sources was found as it was compiled", hint="give their --search-dirs"
        )
    if not arguments.output_dir:
        parts = ([*listings.file_total(file), "", "", *lines] for file, lines in found)
        _write("-", heading + [line for part in parts for line in part])
        return
    targets = [_target(arguments.output_dir, file.path) for file, _ in found]
    for target in filter(listings.is_source, targets):
        raise OpctlError(f"{target} is the source itself", hint="choose another --output-dir")
    for target, (file, lines) in zip(targets, found, strict=True):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        # The comments come last, so that each line keeps its number.
        _write(target, [*lines, *listings.file_total(file), "", "", *heading])


def _matches(file: AnnotatedFile, globs: list[str]) -> bool:
    names = file.path, os.path.basename(file.path)
    return any(fnmatch.fnmatchcase(name, glob) for name in names for glob in globs)


def _target(folder: str, path: str) -> str:
    """Return a path that stays inside the folder, whatever the debug data has named."""
    return os.path.join(folder, os.path.normpath(f"/{path}").lstrip("/"))


def _write(output: str, lines: list[str]) -> None:
    with opened(output) as file:
        file.write("".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))
        file.flush()
