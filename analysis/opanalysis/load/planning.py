"""Chooses the sessions that a query needs, and their order, which decides between duplicates."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from opanalysis.load.duplicates import fingerprint_of, import_entry
from opanalysis.load.inventory import list_sessions
from opanalysis.load.snapshot import Snapshot, read_snapshot
from opanalysis.load.sources import Source
from opcore.errors import StoreError
from opcore.store import layout
from opcore.store.extent import Extent, read_extent
from opcore.store.journal import Journal


class Plan(NamedTuple):
    """The sessions to read, in order, and the extents of those that lie outside the time range."""

    sessions: list[str]
    skipped: list[Extent]
    may_have_duplicates: bool


def plan_history(snapshot: Snapshot, since_ns: int | None, until_ns: int | None) -> Plan:
    """Choose every session that may hold samples of that time, without reading any whole."""
    if not snapshot.sessions.keys() - {layout.CURRENT}:
        return Plan(list(snapshot.sessions), [], False)
    chosen: dict[str, list[Extent]] = {}
    skipped: list[Extent] = []
    for name in snapshot.sessions:
        found = _extents(snapshot, name)
        known = [extent for extent in found if extent]
        is_needed = name == layout.CURRENT or len(known) < len(found)
        if is_needed or any(extent.may_overlap(since_ns, until_ns) for extent in known):
            chosen[name] = known
        else:
            skipped += known

    def order(name: str) -> tuple[bool, float, int]:
        """Sort the oldest first, imports last, and the longer of two copies first."""
        extents = chosen[name]
        return (
            any(extent.is_import for extent in extents),
            min((extent.start_ns for extent in extents), default=math.inf),
            -max((extent.end_ns for extent in extents), default=0),
        )

    every = [extent for extents in chosen.values() for extent in extents]
    has_copies = len({(extent.host, extent.start_ns) for extent in every}) < len(every)
    has_imports = any(extent.is_import for extent in every)
    names = sorted(chosen, key=order)
    if imports := [name for name in names if order(name)[0]]:
        names[-len(imports) :] = _latest_import_first(snapshot, imports)
    return Plan(names, skipped, has_copies or has_imports)


def _latest_import_first(snapshot: Snapshot, names: list[str]) -> list[str]:
    """Put the latest import of the same data first, since it was made to correct the others."""
    alike: dict[object, list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        journal = Journal([])
        with contextlib.suppress(StoreError), snapshot.open(name) as session:
            journal = layout.read_journal(session)
        entry = import_entry(journal)
        alike[fingerprint_of(journal) or name].append((-entry.time_ns if entry else 0, name))
    return [name for imports in alike.values() for _, name in sorted(imports)]


def group_sources(sources: list[Source]) -> list[list[Source]]:
    """Group the sources by host, since only those of one host can hold the same samples.

    Stores come before archives. Those that end last come first, since their slices are the fullest.
    """
    if not sources[1:] or not any(source.is_archive or source.is_copy for source in sources):
        return [[source] for source in sources]
    extents = {source: extents_of(source) for source in sources}
    group_of = {source: [source] for source in sources}
    first_with: dict[str, Source] = {}
    for source in sources:
        for host in {extent.host for extent in extents[source]}:
            group, own = group_of[first_with.setdefault(host, source)], group_of[source]
            if group is not own:
                group += own
                group_of |= dict.fromkeys(own, group)
    groups = {id(group): group for group in group_of.values()}.values()
    return [sorted(group, key=_fullest_first) if group[1:] else group for group in groups]


def _fullest_first(source: Source) -> tuple[bool, int, int]:
    sessions = []
    with contextlib.suppress(StoreError):
        sessions = list_sessions(source.path) if source.is_archive or source.is_copy else []
    end_ns = max((session.span[1] for session in sessions if session.span), default=0)
    return source.is_archive, -end_ns, -sum(session.samples for session in sessions)


def extents_of(source: Source) -> list[Extent]:
    """Return the extent of each journal that has one. Reading the samples reports a failure."""

    def read(snapshot: Snapshot) -> Iterable[Extent]:
        return [one for name in snapshot.sessions for one in _extents(snapshot, name) if one]

    found: list[Extent] = []
    for directory in [] if source.failure else source.directories():
        with contextlib.suppress(StoreError):
            found += read_snapshot(directory, read)
    return found


def _extents(snapshot: Snapshot, name: str) -> list[Extent | None]:
    try:
        with snapshot.open(name) as session:
            return [read_extent(part) for _, part in layout.session_parts(session)]
    except StoreError:
        return [None]
