"""From session directories and archives to a Dataset."""

from collections.abc import Iterable

from opanalysis.dataset import Dataset
from opanalysis.hosts import abbreviate
from opanalysis.load import absences, interruptions
from opanalysis.load.accounting import overlaps
from opanalysis.load.defaults import alternatives
from opanalysis.load.duplicates import stores_with_copies
from opanalysis.load.gathering import read_part
from opanalysis.load.parts import Part, Request
from opanalysis.load.planning import extents_of
from opanalysis.load.preaggregation import kept_for
from opanalysis.load.selection import Selection
from opanalysis.load.sources import Source
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.errors import OpctlError, StoreError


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
    """`warnings` is the list that the symbolizer adds to."""
    request = Request(sessions, selection, kept_for(by))
    part, notes = _read_first(request, sources, scheduler)
    coverage = part.coverage
    recorded = {s.key.event: {"name": s.key.event} for s in part.specimens.values()}
    recorded |= part.others.events() | coverage.events()
    is_empty = not part.fold.series()
    if is_empty or not coverage.journals:
        coverage.absorb(part.others)
    coverage.members = part.members()
    sampled = {h for h in part.sampled_hosts if not selection.hosts or h in selection.hosts}
    coverage.read_hosts = sampled
    coverage.counter_names |= part.others.counter_names
    coverage.hosts = part.selected_hosts if selection.picks_samples and not is_empty else sampled
    coverage.missing_hosts = absences.missing_hosts(part, len(coverage.sources))
    warnings += notes + absences.warnings_of(part)
    warnings += interruptions.warnings_of(coverage) + part.problems

    known = part.known_hosts
    if (
        selection.hosts
        and known
        and not (coverage.journals or any(h in selection.hosts for h in known))
    ):
        why_empty = f"none of those hosts is among the stored ones, {abbreviate(known)}"
        return Dataset([], [], coverage, symbolizer, warnings, why_empty, request.kept)
    selected = selection.narrow(part.fold.series(), list(part.specimens.values()), recorded)
    symbolizer.note_kernels(coverage.spans)
    symbolizer.admit(selected, [store for store, _ in coverage.journals], coverage.images)
    # An event of another time, or of another job's session, has no place above these rows.
    shown = {*coverage.events(), *(series.key.event for series in selected)}
    names = selection.matching_events(recorded)
    return Dataset(
        selected,
        [recorded[name] for name in names if name in shown or selection.events],
        coverage,
        symbolizer,
        warnings,
        "" if selected else _why_empty(part),
        request.kept,
    )


def _read_first(
    request: Request, sources: list[Source], scheduler: str | None
) -> tuple[Part, list[str]]:
    """Read the first of the default stores that has an answer, and warn of the other."""
    choices = alternatives(sources, request.sessions, request.selection)
    parts: list[Part] = []
    errors: list[OpctlError] = []
    for choice in choices:
        try:
            parts.append(_read(request, choice, scheduler))
        except StoreError as error:
            errors.append(error)
        if parts and parts[-1].fold.series():
            del parts[:-1]
            break
    if not parts:
        raise errors[0]
    part, local = parts[0], sources[0]
    notes = [f"one of the two default stores was not read: {error.message}" for error in errors]
    if local.alternative and part.coverage.sources == [local]:
        if not (choices[1:] or part.fold.series()):
            notes.append(f"the service's store is another: --session-dir {local.alternative.name}")
    elif local.alternative and not request.sessions and _may_answer(local, request.selection):
        notes.append(f"a recording of that time is left out: --session-dir {local.name} reads it")
    return part, notes


def _may_answer(store: Source, selection: Selection) -> bool:
    window = selection.since_ns, selection.until_ns
    if window == (None, None) or "job" in selection.values or selection.any_job:
        return False
    return any(overlaps(one.start_ns, one.end_ns, *window) for one in extents_of(store))


def _read(request: Request, sources: list[Source], scheduler: str | None) -> Part:
    part = _read_once(request, sources, scheduler)
    # Stores are seldom copies, so looking for that beforehand would only slow a cluster's report.
    if sources[1:] and not any(source.is_archive or source.is_copy for source in sources):
        copies = stores_with_copies(part.coverage.journals)
        for source in sources if copies else ():
            source.is_copy = not copies.isdisjoint(source.directories())
        if any(source.is_copy for source in sources):
            part = _read_once(request, sources, scheduler)
    absences.require_something(part, sources)
    part.coverage.sources = sources
    return part


def _read_once(request: Request, sources: list[Source], scheduler: str | None) -> Part:
    if scheduler is None:
        return read_part(request, sources)
    from opanalysis.load.scheduling import read_on

    return read_on(scheduler, request, sources)


def _why_empty(part: Part) -> str:
    selection, coverage = part.request.selection, part.coverage
    specimens = list(part.specimens.values())
    if not specimens and (why := coverage.why_none_between(selection.since_ns, selection.until_ns)):
        return why
    return selection.why_empty(specimens, part.cited) if part.has_samples else coverage.why_empty()
