"""Pack the selected samples with their binaries and debug files, to read elsewhere.

opctl archive -o run.tar.zst --image /opt/app     one file; any other name makes a folder
opctl archive run.tar.zst --add app.debug         add a debug file later
opctl report --archive run.tar.zst

The output appears whole or not at all, never replaces anything, and only you can read it. It tells
nothing of unselected samples, nor of the sampling filter. A file for --add must be of a build in
the archive, and a debug file replaces an earlier one of its build.
"""

import argparse

from opanalysis.archives.adding import add_files
from opanalysis.archives.writing import write_archive
from opanalysis.dataset import search_logs
from opcore.errors import UsageError
from opctl.arguments.reading import (
    add_reading,
    add_verbose,
    profile_from,
    selectors_given,
    show_progress,
)
from opctl.output import confirm, print_notes, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="PATH", help="the same as -o PATH")
    parser.add_argument("-o", "--output", metavar="PATH", help="a new folder, or NAME.tar.zst")
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--add",
        action="append",
        metavar="FILE",
        help="add this debug file or binary to an archive that exists",
    )
    action.add_argument(
        "--no-binaries",
        action="store_true",
        help="leave out binaries and debug files; the kept symbols still go in",
    )
    add_verbose(parser)
    add_reading(parser, shows_code=False)


def run(arguments: argparse.Namespace) -> None:
    named = [path for path in (arguments.path, arguments.output) if path]
    if arguments.add:
        if given := selectors_given(arguments):
            raise UsageError(
                f"{given[0]} does not go with --add", hint="it selects for a new archive"
            )
        show_progress()
        archive = _only([*named, *(arguments.archive or [])], "ARCHIVE --add FILE")
        add_files(archive, arguments.add)
        confirm(f"Added {', '.join(arguments.add)} to {archive}.")
        return
    output = _only(named, "-o profile.tar.zst")
    profile = profile_from(arguments)
    write_archive(profile, output, with_binaries=not arguments.no_binaries)
    if arguments.verbose:
        print_notes(search_logs(profile))
    for warning in profile.warnings:
        warn(warning)
    confirm(f"Archived {profile.total:,} samples in {output}.")


def _only(paths: list[str], example: str) -> str:
    if len(set(paths)) != 1:
        raise UsageError("name exactly one archive", hint=f"as in: opctl archive {example}")
    return paths[0]
