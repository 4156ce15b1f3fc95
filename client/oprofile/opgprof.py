"""Write the samples of one binary as gmon.out, for gprof. Its "calls" are then counts of samples.

opgprof ./app && gprof ./app
"""

from opanalysis.exports import gmon
from opctl.output_file import opened
from oprofile.reports import options
from oprofile.reports.reading import Reader
from oprofile.shared import run_program

_PROGRAM = "opgprof"


def main() -> int:
    return run_program(_PROGRAM, _run)


def _run() -> None:
    parser = options.reading_parser(_PROGRAM, __doc__)
    parser.add_argument(
        "-o", "--output-filename", default="gmon.out", metavar="FILE", help="instead of gmon.out"
    )
    options.add_threshold(parser, "functions")
    arguments = parser.parse_intermixed_args()
    reader = Reader(_PROGRAM, arguments)
    with reader.reporting():
        profile = reader.only()
        with opened(arguments.output_filename) as file:
            gmon.write(profile, file, gmon.Options(threshold=arguments.threshold))
