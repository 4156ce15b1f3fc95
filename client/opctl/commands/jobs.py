"""List the batch jobs that have samples, with owner, span, CPU time and top application.

It reads every session of this node's store and the archives of your finished jobs; `opctl dump`
stores the last seconds.
"""

import argparse
import os
from typing import Any

from opanalysis.archives.job_cache import JobCache, Rows, key_of
from opanalysis.load.job_archives import archived_jobs, archives_by_job
from opanalysis.load.selection import Selection, words_of
from opanalysis.load.sources import Source, find_sources
from opanalysis.loading import read_dataset
from opanalysis.render.columns import align
from opanalysis.render.header import describe_stores
from opanalysis.reports.jobs import JOB_DIMENSIONS, list_jobs
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.times import format_local
from opanalysis.warning_list import Warnings, uncollapsed
from opcore.errors import OpctlError, StoreError
from opcore.locations import session_directory
from opcore.text import printable
from opctl.arguments.control import add_json
from opctl.arguments.reading import (
    add_reading,
    search_from,
    selection_from,
    selectors_given,
    sources_from,
)
from opctl.output import print_json, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    add_reading(parser)


class _Listing:
    """The rows so far, the stores that they are of, and the warnings."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self.selection = selection_from(arguments)._replace(any_job=True)
        self.jobs: dict[str, dict[str, Any]] = {}
        self.stores: dict[str, list[str]] = {}
        self.warnings = Warnings()
        self.why_empty = ""

    def add_stores(self) -> None:
        """Add the jobs of what is named, or of the service's store and then of ./opctl_data."""
        sources = sources_from(self._arguments, words_of(self._arguments.session), self.selection)
        choices = [sources]
        if service := sources[0].alternative:
            choices = [[service], [Source(sources[0].path, sources[0].is_archive)]]
        errors = []
        for choice in choices:
            try:
                self.jobs = self._read(choice, self.selection)[0] | self.jobs
            except OpctlError as error:
                errors.append(error)
        if len(errors) == len(choices):
            raise errors[0]
        if not (self._arguments.session or self._arguments.job):  # Those need be in only one.
            self.warnings += [error.message for error in errors]

    def add_archived(self, archived: list[str]) -> None:
        """Add archived jobs one at a time, which bounds the memory and the room for unpacking."""
        cache = None if selectors_given(self._arguments) else JobCache()
        unfinished = []
        for job in archived:
            try:
                rows = self._archived_rows(job, cache)
            except OpctlError as error:
                self.warnings.append(f"job {job}: {error.message}")
            except OSError as error:
                self.warnings.append(f"job {job}: cannot read {error.filename}: {error.strerror}")
            else:
                for row in rows:
                    unfinished += [job] if _has_more(self.jobs.get(job), row) else []
                    self.jobs[job] = row
        if cache:
            cache.save()
        if unfinished:
            selection = self._of_jobs(unfinished)
            self.jobs |= self._read(sources_from(self._arguments, [], selection), selection)[0]

    def _archived_rows(self, job: str, cache: JobCache | None) -> Rows:
        archives = archives_by_job([job], self.selection.owners)[job]
        if not archives:  # They were removed a moment ago.
            return []
        self.stores.setdefault(os.path.dirname(os.path.dirname(archives[0])), [])
        key = key_of(job, archives)
        rows = cache.get(key) if cache else None
        if rows is None:
            found, has_warned = self._read(find_sources(None, archives), self._of_jobs([job]))
            rows = list(found.values())
            if cache and not has_warned:
                cache.put(key, rows)
        return [row | {"store": os.path.dirname(archives[0])} for row in rows]

    def _of_jobs(self, jobs: list[str]) -> Selection:
        return self.selection._replace(values={**self.selection.values, "job": set(jobs)})

    def _read(
        self, sources: list[Source], selection: Selection
    ) -> tuple[dict[str, dict[str, Any]], bool]:
        """Return the row of each job, and whether there was a warning."""
        arguments, warnings = self._arguments, Warnings()
        profile = read_dataset(
            sources,
            words_of(arguments.session),
            selection,
            Symbolizer(search_from(arguments), warnings),
            warnings,
            by=JOB_DIMENSIONS,
            scheduler=arguments.scheduler,
        )
        profile.check_explicit_files()
        self.warnings += uncollapsed(warnings)
        self.why_empty = self.why_empty or profile.why_empty or ""
        # The archives of finished jobs go by the folder that holds them all.
        folders = tuple(f"{path}/" for path, sessions in self.stores.items() if not sessions)
        for store in (stores := profile.coverage.describe_stores()):
            if not store["path"].startswith(folders):
                self.stores.setdefault(store["path"], store["sessions"])
        place = {"store": os.path.commonpath([store["path"] for store in stores])}
        if folders and not all(source.is_archive for source in sources):  # Archives and a store.
            place = {"store": ", ".join(self.stores)}
        return {row["job"]: row | place for row in list_jobs(profile)}, bool(warnings)


def run(arguments: argparse.Namespace) -> None:
    listing = _Listing(arguments)
    is_told = arguments.session_dir or arguments.archive or arguments.session or arguments.job
    selection = listing.selection
    archived = [] if is_told else archived_jobs(selection.owners, selection.since_ns)
    try:
        listing.add_stores()
    except StoreError as error:
        if not archived:
            raise
        if os.path.exists(session_directory()):  # A login node need have none.
            listing.warnings.append(error.message)
    if archived:
        listing.add_archived(archived)
    jobs = sorted(
        listing.jobs.values(), key=lambda job: (job["start"], len(job["job"]), job["job"])
    )
    stores = [{"path": path, "sessions": sessions} for path, sessions in listing.stores.items()]
    if arguments.json:
        print_json({"jobs": jobs, "stores": stores})
    elif jobs:
        titles = ["job", "user", "from", "to", "CPU time", "hosts", "%", "top application", "store"]
        print(*align([titles, *map(_cells, jobs)], right={4, 5, 6}), sep="\n")
    else:
        print(*(printable(f"Store:    {text}") for text in describe_stores(stores)), sep="\n")
        print(printable(f"There are no jobs: {listing.why_empty}."))
    for warning in listing.warnings:
        warn(warning)


def _has_more(stored: dict[str, Any] | None, archived: dict[str, Any]) -> bool:
    """Whether a store may hold samples of a job that its archives lack, as while it still runs."""
    if stored is None:
        return False
    return (
        not set(stored["hosts"]) <= set(archived["hosts"])
        or stored["end"] > archived["end"]
        or stored["samples"] > archived["samples"]
    )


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
        job["store"],
    ]


def _cpu_time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"
