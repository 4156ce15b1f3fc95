"""Write the selected samples as a web page, or in the format of another tool.

opctl export -o profile.html
opctl export -o change.html --baseline previous
opctl export --format pprof -o profile.pb.gz
opctl export -o profile.parquet
opctl export --format folded -o - | flamegraph.pl > flames.svg

A format that holds one event, folded or gmon, takes the first unless --event chooses. The file
appears whole, or stays as it was. The page (html) holds source code, paths and host names.
"""

import argparse
import os

from opanalysis.dataset import search_logs
from opanalysis.exports.formats import FORMATS, choose_format
from opanalysis.exports.options import Options
from opanalysis.load.selection import words_of
from opanalysis.render.header import name_sessions
from opcore.errors import UsageError
from opctl.arguments import reading
from opctl.output import confirm, print_notes, warn
from opctl.output_file import STANDARD_OUTPUT, opened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        metavar="F",
        help=f"{', '.join(FORMATS)} (default: what the name of the output implies)",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the file, or - for standard output"
    )
    parser.add_argument(
        "--baseline",
        metavar="OLD",
        help="compare with this session, archive, session directory or range SINCE..UNTIL",
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--source-dir",
        action="append",
        default=[],
        metavar="DIR",
        help="html: also look for source files in this folder",
    )
    source.add_argument(
        "--no-source", action="store_true", help="html: put no source code in the page"
    )
    reading.add_inlining(parser)
    reading.add_verbose(parser)
    reading.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if not output:
        raise UsageError("-o names no file", hint="give a file, or - for standard output")
    chosen = choose_format(arguments.format, output)
    if arguments.baseline and not chosen.takes_baseline:
        able = " or ".join(one.name for one in FORMATS.values() if one.takes_baseline)
        raise UsageError(f"{chosen.name} has no differential form", hint=f"use --format {able}")
    if output == STANDARD_OUTPUT and not chosen.is_text and os.isatty(1):
        raise UsageError(f"{chosen.name} is not text", hint="give -o a file, or use a pipe")
    if arguments.baseline:
        baseline, profile = reading.pair_from(arguments, arguments.baseline, None)
    else:
        baseline, profile = None, reading.profile_from(arguments)
    read = dict.fromkeys(name for names in profile.coverage.stores.values() for name in names)
    named = words_of(arguments.session) or arguments.archive or arguments.session_dir
    options = Options(
        baseline,
        baseline_name=arguments.baseline or "",
        name=", ".join(named) if named else name_sessions(list(read)),
        inline=not arguments.no_inline,
        source=not arguments.no_source,
        source_dir=arguments.source_dir,
        root=arguments.root,
    )
    with opened(output) as file:
        chosen.write(profile, file, options)
    if arguments.verbose:
        print_notes(search_logs(*filter(None, (baseline, profile))))
    for warning in dict.fromkeys(profile.warnings):
        warn(warning)
    if output != STANDARD_OUTPUT and os.path.isfile(output):
        confirm(f"Exported {profile.total:,} samples to {output}.")
