"""List the batch jobs that have samples, with owner, span, CPU time and top application.

It reads what is stored, so it needs no daemon; `opctl dump` stores the last seconds.
"""

import argparse
from typing import Any

from opanalysis.jobs import list_jobs
from opanalysis.render.columns import align
from opanalysis.times import format_local
from opctl.arguments.control import add_json
from opctl.arguments.reading import add_reading, profile_from
from opctl.output import print_json, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    profile = profile_from(arguments)
    jobs = list_jobs(profile)
    for warning in profile.warnings:
        warn(warning)
    if arguments.json:
        print_json({"jobs": jobs})
    elif jobs:
        titles = ["job", "user", "from", "to", "CPU time", "hosts", "%", "top application"]
        print(*align([titles, *map(_cells, jobs)], right={4, 5, 6}), sep="\n")
    else:
        cure = "no sample was in a job's cgroup; see `opctl report --by cgroup`, and --job-pattern"
        print(f"There are no jobs: {profile.why_empty or cure}.")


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
