"""From session directories and archives to a Profile."""

from collections.abc import Iterable

from opanalysis import interruptions
from opanalysis.cluster import absences
from opanalysis.cluster.folding import kept_for
from opanalysis.cluster.hosts import abbreviate
from opanalysis.cluster.parts import Part, Request, read_part
from opanalysis.dimensions import parse_dimensions
from opanalysis.paths import Path, Paths
from opanalysis.profile import Profile
from opanalysis.selection import Selection, Words, words_of
from opanalysis.sources import Source, find_sources
from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.times import Time


def load(
    session_dir: Paths = None,
    *,
    archive: Paths = None,
    session: Words = None,
    image: Paths = None,
    through: Paths = None,
    event: Words = None,
    since: Time = None,
    until: Time = None,
    at: Time = None,
    user: Words = None,
    host: Words = None,
    job: Words = None,
    pid: Words = None,
    cpu: Words = None,
    image_path: Paths = None,
    debug_file: Paths = None,
    debug_dir: Paths = None,
    root: Path | None = None,
    vmlinux: Path | None = None,
    guest_kallsyms: Paths = None,
    scheduler: str | None = None,
    by: str | Iterable[str] | None = None,
) -> Profile:
    """Read stored samples. Each keyword takes what the option of the same name does.

    With `by`, only these dimensions can be asked for, and the rest is added up as it is read.
    """
    selection = Selection.of(
        image=image,
        through=through,
        event=event,
        since=since,
        until=until,
        at=at,
        user=user,
        host=host,
        job=job,
        pid=pid,
        cpu=cpu,
    )
    warnings: list[str] = []
    search = Search.of(image_path, debug_file, debug_dir, root, vmlinux, guest_kallsyms)
    symbolizer = Symbolizer(search, warnings)
    sources = sources_for(session_dir, archive, words_of(session), selection)
    names = None if by is None else parse_dimensions(by)
    profile = read_profile(
        sources, words_of(session), selection, symbolizer, warnings, by=names, scheduler=scheduler
    )
    profile.check_explicit_files()
    return profile


def sources_for(
    session_dir: Paths, archive: Paths, sessions: list[str], selection: Selection
) -> list[Source]:
    """Where no place is given, a job that has ended is read from its owner's archives."""
    jobs = selection.values.get("job")
    if jobs and session_dir is None and not (archive or sessions):
        from opanalysis.archives.finding import archives_of

        archive = archives_of(list(map(str, jobs)), selection.owners)
    return find_sources(session_dir, archive, selection.hosts)


def read_profile(
    sources: list[Source],
    sessions: list[str],
    selection: Selection,
    symbolizer: Symbolizer,
    warnings: list[str],
    *,
    by: Iterable[str] | None = None,
    scheduler: str | None = None,
) -> Profile:
    """`warnings` is the list that the symbolizer adds to."""
    request = Request(sessions, selection, kept_for(by))
    if scheduler is None:
        part = read_part(request, sources)
    else:
        from opanalysis.cluster.scheduling import read_on

        part = read_on(scheduler, request, sources)
    coverage = part.coverage
    coverage.sources, coverage.members = sources, part.members()
    absences.require_something(part, len(sources))
    coverage.hosts = {h for h in part.sampled_hosts if not selection.hosts or h in selection.hosts}
    coverage.missing_hosts = absences.missing_hosts(part, len(sources))
    warnings += absences.warnings_of(part) + interruptions.warnings_of(coverage) + part.problems

    specimens = list(part.specimens.values())
    events = {s.key.event: {"name": s.key.event} for s in specimens} | coverage.events()
    if not coverage.journals and part.known_hosts:  # All that is stored is of other hosts.
        why_empty = f"none of those hosts is among the stored ones, {abbreviate(part.known_hosts)}"
        return Profile([], [], coverage, symbolizer, warnings, why_empty, request.kept)
    selected = selection.narrow(part.fold.series(), specimens, events)
    symbolizer.note_kernels(coverage.spans)
    symbolizer.admit(selected, [store for store, _ in coverage.journals], coverage.images)
    return Profile(
        selected,
        [events[name] for name in selection.matching_events(events)],
        coverage,
        symbolizer,
        warnings,
        "" if selected else _why_empty(part),
        request.kept,
    )


def _why_empty(part: Part) -> str:
    selection, coverage = part.request.selection, part.coverage
    specimens = list(part.specimens.values())
    if not specimens and (why := coverage.why_none_between(selection.since_ns, selection.until_ns)):
        return why
    return selection.why_empty(specimens, part.cited) if part.has_samples else coverage.why_empty()
