"""Copy samples with their binaries and debug files into a folder, to read on another machine.

oparchive -o /tmp/run ./app
opreport archive:/tmp/run -l
"""

from opanalysis.archives.mirror import TAR_SUFFIX, archived_files, write_mirror
from opcore.errors import UsageError
from opcore.text import printable
from oprofile.reports import options
from oprofile.reports.reading import Reader
from oprofile.shared import run_program

_PROGRAM = "oparchive"


def main() -> int:
    return run_program(_PROGRAM, _run)


def _run() -> None:
    parser = options.reading_parser(_PROGRAM, __doc__)
    parser.add_argument(
        "-o",
        "--output-directory",
        metavar="DIR",
        help=f"a new or empty folder, or NAME{TAR_SUFFIX}",
    )
    parser.add_argument(
        "-l", "--list-files", action="store_true", help="only list the sessions and files to read"
    )
    options.add_exclude_dependent(parser)
    arguments = parser.parse_intermixed_args()
    output = arguments.output_directory
    if not (output or arguments.list_files):
        raise UsageError("the archive has no name", hint="as in: oparchive -o /tmp/run")
    reader = Reader(_PROGRAM, arguments, is_for_archive=not arguments.list_files)
    with reader.reporting():
        profile = reader.only()
        if arguments.list_files:
            files = [f for f in archived_files(profile) if not profile.symbolizer.is_temporary(f)]
            print(*map(printable, [*reader.folders, *files]), sep="\n")
        else:
            write_mirror(profile, output)
