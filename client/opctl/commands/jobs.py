"""List the batch jobs that have samples, with owner, span, CPU time and top application.

It reads this node's store and the archives of your finished jobs; `opctl dump` stores the last
seconds.
"""

import argparse
import os
from typing import Any

from opanalysis.archives.finding import archived_jobs, archives_of
from opanalysis.jobs import list_jobs
from opanalysis.render.columns import align
from opanalysis.times import format_local
from opcore.errors import OpctlError, StoreError
from opcore.locations import session_directory
from opctl.arguments.control import add_json
from opctl.arguments.reading import add_reading, profile_from, selection_from
from opctl.output import print_json, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    selection = selection_from(arguments)
    is_told = arguments.session_dir or arguments.archive or arguments.session or arguments.job
    archived = [] if is_told else archived_jobs(selection.owners, selection.since_ns)
    jobs: list[dict[str, Any]] = []
    why_empty = ""
    try:
        jobs, why_empty = _listed(arguments)
    except StoreError as error:
        if not archived:
            raise
        if os.path.exists(session_directory()):  # A login node need have none.
            warn(error.message)
    # An archive repeats what its node's store holds, and those of a job cover all its nodes.
    jobs = [job for job in jobs if job["job"] not in archived]
    for job in archived:
        try:  # One at a time, which bounds the memory and the room for unpacking.
            one = {"job": [job], "archive": archives_of([job], selection.owners)}
            jobs += _listed(argparse.Namespace(**vars(arguments) | one))[0]
        except OpctlError as error:
            warn(f"job {job}: {error.message}")
    jobs.sort(key=lambda job: job["start"])
    if arguments.json:
        print_json({"jobs": jobs})
    elif jobs:
        titles = ["job", "user", "from", "to", "CPU time", "hosts", "%", "top application"]
        print(*align([titles, *map(_cells, jobs)], right={4, 5, 6}), sep="\n")
    else:
        cure = "no sample was in a job's cgroup; see `opctl report --by cgroup`, and --job-pattern"
        print(f"There are no jobs: {why_empty or cure}.")


def _listed(arguments: argparse.Namespace) -> tuple[list[dict[str, Any]], str]:
    profile = profile_from(arguments)
    for warning in profile.warnings:
        warn(warning)
    return list_jobs(profile), profile.why_empty or ""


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
