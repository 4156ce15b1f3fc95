"""From session directories and archives to a Profile."""

from opanalysis.coverage import Coverage
from opanalysis.graph.recorded import cited_images
from opanalysis.profile import Profile
from opanalysis.reader import read_session
from opanalysis.selection import Selection, Words, words_of
from opanalysis.series import Series
from opanalysis.sources import Path, Paths, Source, find_sources
from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.times import Time
from opcore.store import layout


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
) -> Profile:
    """Read stored samples. Each keyword takes what the option of the same name does."""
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
    sources = find_sources(session_dir, archive)
    profile = read_profile(sources, words_of(session), selection, symbolizer, warnings)
    profile.check_explicit_files()
    return profile


def read_profile(
    sources: list[Source],
    sessions: list[str],
    selection: Selection,
    symbolizer: Symbolizer,
    warnings: list[str],
) -> Profile:
    """`warnings` is the list that the symbolizer adds to."""
    span = selection.since_ns, selection.until_ns
    series: list[Series] = []
    coverage = Coverage(sources)
    has_samples = False
    for source in sources:
        with layout.open_for_reading(source.path) as store:
            for name in dict.fromkeys(sessions or source.default_sessions()):
                found = read_session(store, name, *span)
                series += found.series
                warnings += found.problems
                has_samples |= bool(found.images)
                coverage.add(source.path, name, found, *span)

    events = {s.key.event: {"name": s.key.event} for s in series} | coverage.events()
    selected = selection.narrow(series, events)
    symbolizer.admit(selected)
    coverage.images |= {image: store for store, image in cited_images(series)}
    why_empty = ""
    if not selected:
        why_empty = selection.why_empty(series) if has_samples else coverage.why_empty()
        if not series:
            why_empty = coverage.why_none_between(*span) or why_empty
    return Profile(
        selected,
        [events[name] for name in selection.matching_events(events)],
        coverage,
        symbolizer,
        warnings,
        why_empty,
    )
