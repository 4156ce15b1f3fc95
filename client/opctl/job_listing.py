"""Gathers the rows of `opctl jobs`: from the stores, and from the caller's job archives."""

import argparse
import os
from collections.abc import Sequence

from opanalysis.archives.job_cache import JobCache, Rows, key_of
from opanalysis.dataset import Dataset
from opanalysis.load.job_archives import archived_jobs, archives_by_job, by_cluster
from opanalysis.load.selection import Selection, words_of
from opanalysis.load.sources import Source, find_sources
from opanalysis.loading import read_dataset
from opanalysis.reports.job_rows import JobRows
from opanalysis.reports.rows import Row
from opanalysis.summary.listing import Listing
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.warning_list import Warnings, uncollapsed
from opcore.errors import OpctlError, StoreError
from opcore.locations import session_directory
from opctl.arguments.reading import search_from, selection_from, selectors_given, sources_from


class Jobs:
    """The rows, the stores that they are of, and the warnings."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._selection = selection = selection_from(arguments)._replace(any_job=True)
        self.rows = JobRows()
        self.stores: dict[str, list[str]] = {}
        self.warnings = Warnings()
        self.why_empty = ""
        is_told = arguments.session_dir or arguments.archive or arguments.session or arguments.job
        archived = [] if is_told else archived_jobs(selection.owners, selection.since_ns)
        try:
            self._add_stores()
        except StoreError as error:
            if not archived:
                raise
            if os.path.exists(session_directory()):  # A login node need have none.
                self.warnings.append(error.message)
        if archived:
            self._add_archived(archived)

    def _add_stores(self) -> None:
        """Add the jobs of what is named, or of the service's store and then of ./opctl_data."""
        sessions = words_of(self._arguments.session)
        sources = sources_from(self._arguments, sessions, self._selection)
        choices = [sources]
        if service := sources[0].alternative:
            choices = [[service], [Source(sources[0].path, sources[0].is_archive)]]
        errors = []
        for choice in choices:
            try:
                found = self._read(choice, self._selection)[0]
                known = JobRows(self.rows)
                self.rows.add(row for row in found if not known.take(row))
            except OpctlError as error:
                errors.append(error)
        if len(errors) == len(choices):
            raise errors[0]
        if not (self._arguments.session or self._arguments.job):  # Those need be in only one.
            self.warnings += [error.message for error in errors]

    def _add_archived(self, archived: list[str]) -> None:
        """Add archived jobs one at a time, which bounds the memory and the room for unpacking."""
        cache = None if selectors_given(self._arguments) else JobCache()
        unfinished: set[tuple[str, str | None]] = set()
        for job in archived:
            try:
                rows = self._archived_rows(job, cache)
            except OpctlError as error:
                self.warnings.append(f"job {job}: {error.message}")
            except OSError as error:
                self.warnings.append(f"job {job}: cannot read {error.filename}: {error.strerror}")
            else:
                unfinished |= {(job, row["cluster"]) for row in rows if self._replaces_more(row)}
                self.rows.add(rows)
        if cache:
            cache.save()
        for job, cluster in unfinished:
            selection = self._of_job(job)._replace(cluster=cluster)
            found = self._read(sources_from(self._arguments, [], selection), selection)[0]
            for row in found:
                self.rows.take(row)
            self.rows.add(found)

    def _replaces_more(self, archived: Row) -> bool:
        """Drop the store's row of this job. Return whether it has more than the archives do."""
        stored = self.rows.take(archived)
        return stored is not None and bool(
            not set(stored["hosts"]) <= set(archived["hosts"])
            or stored["end"] > archived["end"]
            or stored["samples"] > archived["samples"]
        )

    def _archived_rows(self, job: str, cache: JobCache | None) -> Rows:
        rows: Rows = []
        clusters = by_cluster(archives_by_job([job], self._selection.owners)[job])
        for cluster, archives in clusters.items():
            if self._selection.cluster and cluster not in (None, self._selection.cluster):
                continue
            self.stores.setdefault(os.path.dirname(os.path.dirname(archives[0])), [])
            key = key_of(job, archives)
            own = cache.get(key) if cache else None
            if own is None:
                own, has_warned = self._read(find_sources(None, archives), self._of_job(job))
                if cache and not (has_warned or self._arguments.finished):
                    cache.put(key, own)
            place = {"store": os.path.dirname(archives[0])}
            rows += [row | place | {"cluster": cluster or row["cluster"]} for row in own]
        return rows

    def _of_job(self, job: str) -> Selection:
        return self._selection._replace(values={**self._selection.values, "job": {job}})

    def _read(self, sources: list[Source], selection: Selection) -> tuple[Rows, bool]:
        """Return the row of each job, and whether there was a warning."""
        arguments, warnings = self._arguments, Warnings()
        sessions = words_of(arguments.session)

        def read(some: list[Source], selection: Selection, by: Sequence[str]) -> Dataset:
            # A row names no function, so what an image lacks is not worth a warning here.
            symbolizer = Symbolizer(search_from(arguments), Warnings(), is_offline=True)
            profile = read_dataset(
                some,
                sessions,
                selection,
                symbolizer,
                warnings,
                by=by,
                scheduler=arguments.scheduler,
            )
            profile.check_explicit_files()
            return profile

        listing = Listing(sources, sessions, selection, read, only_finished=arguments.finished)
        self.warnings += uncollapsed(warnings)
        self.why_empty = self.why_empty or listing.why_empty
        # The archives of finished jobs go by the folder that holds them all.
        folders = tuple(f"{path}/" for path, sessions in self.stores.items() if not sessions)
        for path, names in listing.stores.items():
            if not path.startswith(folders):
                self.stores.setdefault(path, names)
        place = {}
        if folders and not all(source.is_archive for source in sources):  # Archives and a store.
            place = {"store": ", ".join(self.stores)}
        return [row | place for row in listing.rows], bool(warnings)
