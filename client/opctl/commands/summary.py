"""Show where the core-hours of one job or recording went, and what would save some.

opctl summary --job 4711      a batch job; while it runs, `opctl dump` first for the latest
opctl summary                 the last `opctl record` in this folder
"""

import argparse
from functools import partial

from opanalysis.render.summary import render
from opanalysis.summary import cache
from opanalysis.summary.costs import DIMENSIONS
from opanalysis.summary.partial import partial_summary
from opanalysis.summary.report import complete
from opctl.arguments.control import add_json
from opctl.arguments.reading import add_reading, profile_from, selection_from, show_progress
from opctl.job_summary import from_samples
from opctl.output import print_json, warn

# The commands in the advice repeat these, so that they find the same samples.
_PLACES = ("session_dir", "archive", "session", "user", "cluster")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    place = [
        word
        for name in _PLACES
        for value in getattr(arguments, name) or ()
        for word in (f"--{name.replace('_', '-')}", value)
    ]
    # These choose among the jobs that have had one number.
    for name in ("since", "until") if arguments.job else ():
        place += (f"--{name}", value) if (value := getattr(arguments, name)) else ()
    job = None
    if _asks_for_whole_job(arguments):
        show_progress()
        (typed,) = (selection := selection_from(arguments)).values["job"]
        job = cache.of_job(selection, partial(from_samples, str(typed)))
    summary = complete(job or partial_summary(profile_from(arguments, DIMENSIONS)), place)
    if arguments.json:
        print_json(summary)
    else:
        print(*render(summary), sep="\n")
    for warning in summary["warnings"]:
        warn(warning)


def _asks_for_whole_job(arguments: argparse.Namespace) -> bool:
    """Whether one job is named, and no option could make its summary differ from the epilog's."""
    given = {name for name, value in vars(arguments).items() if value}
    if not (arguments.job and given <= {"job", "user", "cluster", "json"}):
        return False
    return len(selection_from(arguments).values["job"]) == 1
