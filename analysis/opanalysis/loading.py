"""Reads session directories and archives into a Dataset."""

import functools
import itertools
from collections.abc import Iterable

from opanalysis.dataset import Dataset
from opanalysis.hosts import abbreviate
from opanalysis.load import interruptions, job_names, missing
from opanalysis.load.accounting import overlaps
from opanalysis.load.defaults import alternatives
from opanalysis.load.duplicates import stores_with_copies
from opanalysis.load.job_records import refuse_several_clusters
from opanalysis.load.planning import extents_of
from opanalysis.load.preaggregation import fields_for
from opanalysis.load.results import ReadResult, Request
from opanalysis.load.selection import Selection
from opanalysis.load.source_reader import read_sources
from opanalysis.load.sources import Source
from opanalysis.series import Series
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.errors import OpctlError, StoreError
from opcore.store.job_record import JobRecord

_WITHIN_A_PROCESS = {"thread", "cpu"}


def read_dataset(
    sources: list[Source],
    sessions: list[str],
    selection: Selection,
    symbolizer: Symbolizer,
    warnings: list[str],
    *,
    by: Iterable[str] | None = None,
    scheduler: str | None = None,
) -> Dataset:
    """Read the selected samples. `warnings` is the list that the symbolizer adds to.

    With `by`, series are summed while they are read, and only those dimensions remain.
    """
    selection = job_names.with_job_ids(selection, sources, sessions)
    request = Request(sessions, selection, fields_for(by))
    result, notes = _read_first(request, sources, scheduler)
    for job in map(str, selection.values.get("job", ())):
        refuse_several_clusters(job, (one.cluster for one in _records(result) if one.job == job))
    if reused := job_names.choose_among(result.job_records, selection):
        request = request._replace(selection=(selection := selection._replace(reused=reused)))
        result = _read(request, result.coverage.sources, scheduler)
    coverage, records = result.coverage, _records(result)
    names_of_jobs = job_names.names_of(records)
    notes += job_names.warnings_of(selection, names_of_jobs)
    recorded = {s.key.event: {"name": s.key.event} for s in result.distinct_keys.values()}
    recorded |= result.unselected.events() | coverage.events()
    is_empty = not result.aggregated.series()
    if is_empty or not coverage.journals:
        coverage.absorb(result.unselected)
    coverage.members = result.members()
    sampled = {h for h in result.sampled_hosts if not selection.hosts or h in selection.hosts}
    coverage.read_hosts = sampled
    coverage.counter_names |= result.unselected.counter_names
    coverage.hosts = result.selected_hosts if selection.picks_samples and not is_empty else sampled
    coverage.missing_hosts = missing.missing_hosts(result, len(coverage.sources))
    warnings += notes + missing.warnings_of(result)
    warnings += interruptions.warnings_of(coverage) + result.problems

    known = result.known_hosts
    if (
        selection.hosts
        and known
        and not (coverage.journals or any(h in selection.hosts for h in known))
    ):
        why_empty = f"none of those hosts is among the stored ones, {abbreviate(known)}"
        return Dataset([], [], coverage, symbolizer, warnings, why_empty, request.dimensions)
    # A job that only slept has a record, and others' samples say nothing about it.
    only_slept = is_empty and "job" in selection.values and any(one.job for one in records)
    examples = [] if only_slept else list(result.distinct_keys.values())
    selected = selection.narrow(result.aggregated.series(), examples, recorded)
    selected = job_names.named(selected, names_of_jobs)
    if selection.is_native:
        selected = list(map(Series.without_script, selected))
    symbolizer.note_kernels(coverage.spans)
    symbolizer.add_samples(selected, [store for store, _ in coverage.journals], coverage.images)
    # An event of another time, or of another job's session, does not belong in the header.
    shown = {*coverage.events(), *(series.key.event for series in selected)}
    names = selection.matching_events(recorded)
    dataset = Dataset(
        selected,
        [recorded[name] for name in names if name in shown or selection.events],
        coverage,
        symbolizer,
        warnings,
        "" if selected else _why_empty(result),
        request.dimensions,
    )
    dataset.is_native, dataset.reused = selection.is_native, reused
    if selection.values.keys() & _WITHIN_A_PROCESS:
        read = functools.partial(_read_all_threads, request, coverage.sources, scheduler)
        dataset.read_all_threads = functools.cache(lambda: job_names.named(read(), names_of_jobs))
    return dataset


def _records(result: ReadResult) -> list[JobRecord]:
    coverage = result.coverage
    return [*itertools.chain(*coverage.records.values()), *coverage.partial_records]


def _read_all_threads(
    request: Request, sources: list[Source], scheduler: str | None
) -> list[Series]:
    values = request.selection.values
    selection = request.selection._replace(
        values={name: values[name] for name in values.keys() - _WITHIN_A_PROCESS}
    )
    result = _read_once(request._replace(selection=selection), sources, scheduler)
    return selection.foreseen(result.aggregated.series())


def _read_first(
    request: Request, sources: list[Source], scheduler: str | None
) -> tuple[ReadResult, list[str]]:
    """Read the first of the default stores that has an answer, and warn of the other."""
    choices = alternatives(sources, request.sessions, request.selection)
    results: list[ReadResult] = []
    errors: list[OpctlError] = []
    for choice in choices:
        try:
            results.append(_read(request, choice, scheduler))
        except StoreError as error:
            errors.append(error)
        if results and _has_answer(results[-1]):
            del results[:-1]
            break
    if not results:
        raise errors[0]
    result, local = results[0], sources[0]
    notes = [f"one of the two default stores was not read: {error.message}" for error in errors]
    if local.alternative and result.coverage.sources == [local]:
        if not (choices[1:] or result.aggregated.series()):
            notes.append(f"the service's store is another: --session-dir {local.alternative.name}")
    elif local.alternative and not request.sessions and _may_answer(local, request.selection):
        notes.append(f"a recording of that time is left out: --session-dir {local.name} reads it")
    return result, notes


def _has_answer(result: ReadResult) -> bool:
    is_by_job = "job" in result.request.selection.values
    records = itertools.chain(*result.coverage.records.values()) if is_by_job else ()
    return bool(result.aggregated.series()) or any(record.job for record in records)


def _may_answer(store: Source, selection: Selection) -> bool:
    """Return whether a store may hold samples of the time range that is selected."""
    window = selection.since_ns, selection.until_ns
    if window == (None, None) or "job" in selection.values or selection.any_job:
        return False
    return any(overlaps(one.start_ns, one.end_ns, *window) for one in extents_of(store))


def _read(request: Request, sources: list[Source], scheduler: str | None) -> ReadResult:
    result = _read_once(request, sources, scheduler)
    # Stores are seldom copies, so looking for that beforehand would only slow a cluster's report.
    if sources[1:] and not any(source.is_archive or source.is_copy for source in sources):
        copies = stores_with_copies(result.coverage.journals)
        for source in sources if copies else ():
            source.is_copy = not copies.isdisjoint(source.directories())
        if any(source.is_copy for source in sources):
            result = _read_once(request, sources, scheduler)
    missing.raise_if_unusable(result, sources)
    result.coverage.sources = sources
    return result


def _read_once(request: Request, sources: list[Source], scheduler: str | None) -> ReadResult:
    if scheduler is None:
        return read_sources(request, sources)
    from opanalysis.load.scheduling import read_on

    return read_on(scheduler, request, sources)


def _why_empty(result: ReadResult) -> str:
    selection, coverage = result.request.selection, result.coverage
    distinct_keys = list(result.distinct_keys.values())
    if not distinct_keys and (
        why := coverage.why_none_between(selection.since_ns, selection.until_ns)
    ):
        return why
    return (
        selection.why_empty(distinct_keys, result.referenced_paths)
        if result.has_samples
        else coverage.why_empty()
    )
