"""Leaves out samples that were read already: of an archive, a copied session or an import."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from opanalysis.series import Series
from opcore.store.entries import Import
from opcore.store.journal import Journal, Span
from opcore.units import SECOND_NS

_Slices = dict[Hashable, set[tuple[int, int]]]


class SessionSlices(NamedTuple):
    """The spans and time slices that were read of one journal, for finding duplicates.

    Sessions of the same `group` are known to hold different samples.
    """

    name: str
    group: Hashable
    spans: list[Span]
    is_import: bool
    fingerprint: str | None
    slices: _Slices

    @classmethod
    def of(
        cls, name: str, group: Hashable, journal: Journal, series: list[Series]
    ) -> "SessionSlices":
        slices: _Slices = defaultdict(set)
        for one in series:
            for label in (_same_series(one), _same_program(one)):
                slices[label].add((one.start_ns, one.start_ns + one.duration_ns))
        is_import = import_entry(journal) is not None
        return cls(name, group, journal.spans(), is_import, fingerprint_of(journal), slices)


class Deduplicated(NamedTuple):
    """What a session adds to those that were read before it.

    The losses of `counted_spans` are counted already. For an import, `also_sampled_by` names the
    sessions that sampled the same programs at the same time.
    """

    series: list[Series]
    counted_spans: list[Span]
    also_sampled_by: list[str]


def without_duplicates(
    session: SessionSlices, series: list[Series], earlier: Iterable[SessionSlices]
) -> Deduplicated:
    """Return what a session adds to the earlier ones. A series is taken or left out whole."""
    counted: list[Span] = []
    also_sampled_by = []
    for other in earlier:
        if other.group == session.group:
            continue
        pairs = [(a, b) for a in session.spans for b in other.spans if _overlap(a, b)]
        if pairs and session.fingerprint and session.fingerprint == other.fingerprint:
            # Two imports of one file may differ in their names, and a little in their times.
            return Deduplicated([], session.spans, [])
        if any(_is_copy(*pair) for pair in pairs):
            counted += other.spans
            series = [one for one in series if not _has(other, _same_series(one), one)]
        elif pairs and session.is_import and not other.is_import:
            # perf and opctl each sampled the program, so their sum would be twice its time.
            fresh = [one for one in series if not _has(other, _same_program(one), one)]
            also_sampled_by += [other.name] * (len(fresh) < len(series))
            series = fresh
    return Deduplicated(series, counted, also_sampled_by)


def stores_with_copies(journals: Mapping[tuple[str, str], Journal]) -> set[str]:
    """Return the stores that share a span or an import with another. `journals` is by store."""
    holders: dict[Hashable, set[str]] = defaultdict(set)
    for (store, _), journal in journals.items():
        if fingerprint := fingerprint_of(journal):
            holders[fingerprint].add(store)
        for span in journal.spans():
            if boot := span.on.boot:
                holders[span.on.host, str(boot), origin_ns(span)].add(store)
    return {store for stores in holders.values() if len(stores) > 1 for store in stores}


def import_entry(journal: Journal) -> Import | None:
    """Return the entry that says when and from what a session was imported, if it was."""
    return next((entry for entry in journal.entries[:1] if isinstance(entry, Import)), None)


def fingerprint_of(journal: Journal) -> str | None:
    """Return an import's fingerprint, which is equal for all imports of the same data."""
    entry = import_entry(journal)
    return entry.fingerprint if entry else None


def origin_ns(span: Span) -> int:
    """Return when a span began in the store that recorded it. An archive may hold its end alone."""
    origin = span.on.origin
    return origin if isinstance(origin, int) else span.start_ns


def _overlap(one: Span, other: Span) -> bool:
    # Compaction widens slices, so any two excerpts of one span may share samples.
    return one.on.host == other.on.host and (
        origin_ns(one) <= other.end_ns and origin_ns(other) <= one.end_ns
    )


def _is_copy(one: Span, other: Span) -> bool:
    """Return whether two overlapping spans come from the same recorder.

    No two recorders start in the same nanosecond.
    """
    boot = one.on.boot
    if boot != other.on.boot:
        return False
    lacks_origin = _has_lost_origin(one) or _has_lost_origin(other)
    return origin_ns(one) == origin_ns(other) or (boot is not None and lacks_origin)


def _has_lost_origin(span: Span) -> bool:
    """Return whether the span's original start time may be unknown.

    Compaction joins spans of several rates, and an archive without `origin` may have clipped one.
    """
    events = span.on.events
    is_joined = any(not (event.get("frequency") or event.get("period")) for event in events)
    return is_joined or origin_ns(span) % SECOND_NS == 0


def _has(session: SessionSlices, label: Hashable, series: Series) -> bool:
    slices = session.slices.get(label, ())
    start_ns, end_ns = series.start_ns, series.start_ns + series.duration_ns
    return (start_ns, end_ns) in slices or any(a < end_ns and start_ns < b for a, b in slices)


def _same_series(series: Series) -> Hashable:
    return series.host, series.owner, series.image.path, series.image.build, series.key


def _same_program(series: Series) -> Hashable:
    return series.host, series.key.event, series.key.app
