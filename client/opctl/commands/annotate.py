"""Show samples beside the source, or beside the assembly where there are no lines.

Source needs debug data. Assembly needs the very binary that ran, from --image-path or from
sampling with --keep binaries; x86-64, i386 and arm64 can be read on any host. JIT code and BPF
programs cannot be annotated.

Inlined code counts at the line of its call, and is then listed again with its own lines. With call
stacks, each line also has its inclusive cost, and names what it calls most.

A source that is newer than the build is shown only from --source-dir or --root, and only if it
still fits the line table. If it was preprocessed separately (-save-temps, distcc), date it back
instead: touch -r PROGRAM SOURCE.
"""

import argparse

from opanalysis.dataset import search_logs
from opanalysis.render.annotation import render
from opanalysis.reports.annotation.annotator import (
    DEFAULT_CONTEXT,
    DEFAULT_THRESHOLD,
    AnnotateOptions,
    annotate,
)
from opctl.arguments.control import add_json
from opctl.arguments.reading import add_reading, add_verbose, percentage, profile_from
from opctl.output import print_json, print_notes, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "symbols", nargs="*", metavar="SYMBOL", help="only these functions, by name or glob"
    )
    parser.add_argument("-s", "--source", action="store_true", help="show the source")
    parser.add_argument(
        "-a", "--assembly", action="store_true", help="show the assembly; with --source, both"
    )
    parser.add_argument(
        "-t",
        "--threshold",
        type=percentage,
        metavar="PERCENT",
        help="only functions with this share of an event, inclusive if there is a SYMBOL "
        f"(default: {DEFAULT_THRESHOLD:g}, or 0 with a SYMBOL)",
    )
    parser.add_argument(
        "--context",
        type=_count,
        default=DEFAULT_CONTEXT,
        metavar="LINES",
        help=f"source lines around each one with samples (default: {DEFAULT_CONTEXT})",
    )
    parser.add_argument(
        "--source-dir",
        action="append",
        default=[],
        metavar="DIR",
        help="look here first for sources, if they were moved or touched since the build",
    )
    add_json(parser)
    parser.add_argument(
        "--full-names", action="store_true", help="do not shorten templates and parameter lists"
    )
    add_verbose(parser)
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    options = AnnotateOptions(
        symbols=arguments.symbols,
        threshold=arguments.threshold,
        source=arguments.source,
        assembly=arguments.assembly,
        context=arguments.context,
        source_dir=arguments.source_dir,
        root=arguments.root,
    )
    profile = profile_from(arguments)
    try:
        annotation = annotate(profile, options)
    finally:
        if arguments.verbose:  # It matters most when no file was found.
            print_notes(search_logs(profile))
    if arguments.json:
        print_json(annotation)
    else:
        print(*render(annotation, full_names=arguments.full_names), sep="\n")
    for warning in annotation["warnings"]:
        warn(warning)


def _count(word: str) -> int:
    if not word.isdecimal():
        raise argparse.ArgumentTypeError(f"{word!r} is not a number of lines")
    return int(word)
