"""List the batch jobs that have samples, with owner, span, CPU time and top application.

It reads this node's store and the archives of your finished jobs; `opctl dump` stores the last
seconds.
"""

import argparse
import os
from collections.abc import Collection
from typing import Any

from opanalysis.archives.finding import archived_jobs, archives_of
from opanalysis.archives.summaries import Rows, Summaries, key_of
from opanalysis.jobs import list_jobs
from opanalysis.render.columns import align
from opanalysis.times import format_local
from opcore.errors import OpctlError, StoreError
from opcore.locations import session_directory
from opctl.arguments.control import add_json
from opctl.arguments.reading import add_reading, profile_from, selection_from, selectors_given
from opctl.output import print_json, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    selection = selection_from(arguments)
    is_told = arguments.session_dir or arguments.archive or arguments.session or arguments.job
    archived = [] if is_told else archived_jobs(selection.owners, selection.since_ns)
    jobs: Rows = []
    why_empty = ""
    try:
        jobs, why_empty, _ = _listed(arguments)
    except StoreError as error:
        if not archived:
            raise
        if os.path.exists(session_directory()):  # A login node need have none.
            warn(error.message)
    # An archive repeats what its node's store holds, and those of a job cover all its nodes.
    jobs = [job for job in jobs if job["job"] not in archived]
    jobs += _finished(arguments, archived, selection.owners) if archived else []
    jobs.sort(key=lambda job: job["start"])
    if arguments.json:
        print_json({"jobs": jobs})
    elif jobs:
        titles = ["job", "user", "from", "to", "CPU time", "hosts", "%", "top application"]
        print(*align([titles, *map(_cells, jobs)], right={4, 5, 6}), sep="\n")
    else:
        cure = "no sample was in a job's cgroup; see `opctl report --by cgroup`, and --job-pattern"
        print(f"There are no jobs: {why_empty or cure}.")


def _finished(
    arguments: argparse.Namespace, archived: list[str], owners: Collection[int | None]
) -> Rows:
    """One job at a time, which bounds the memory and the room for unpacking."""
    summaries = None if selectors_given(arguments) else Summaries()
    jobs: Rows = []
    for job in archived:
        try:
            archives = archives_of([job], owners)
            key = key_of(job, archives)
            rows = summaries.get(key) if summaries else None
            if rows is None:
                one = {"job": [job], "archive": archives}
                rows, _, has_warned = _listed(argparse.Namespace(**vars(arguments) | one))
                if summaries and archives and not has_warned:
                    summaries.put(key, rows)
            jobs += rows
        except OpctlError as error:
            warn(f"job {job}: {error.message}")
        except OSError as error:
            warn(f"job {job}: cannot read {error.filename}: {error.strerror}")
    if summaries:
        summaries.save()
    return jobs


def _listed(arguments: argparse.Namespace) -> tuple[Rows, str, bool]:
    """The rows, why there are no samples, and whether there was a warning."""
    profile = profile_from(arguments)
    for warning in profile.warnings:
        warn(warning)
    return list_jobs(profile), profile.why_empty or "", bool(profile.warnings)


def _cells(job: dict[str, Any]) -> list[str]:
    return [
        job["job"],
        job["user"],
        format_local(job["start"]),
        format_local(job["end"]),
        _cpu_time(job["cpu_seconds"]),
        str(len(job["hosts"])),
        f"{job['app_percent']:.0f}",
        job["app"],
    ]


def _cpu_time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"
