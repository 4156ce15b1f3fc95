"""Tells from the journals whether a recording lacks a part of its command's run."""

import time

from opanalysis.load.coverage import Coverage
from opanalysis.times import format_local
from opcore.errors import StoreError
from opcore.store import access, leases
from opcore.store.entries import Unsampled
from opcore.store.journal import Journal, Span, describe_unsampled
from opcore.store.leases import Writer
from opcore.units import SECOND_NS

_MAX_NAMED_RANKS = 8


def warnings_of(coverage: Coverage) -> list[str]:
    """Return a warning for killed recordings, and one for time on CPUs that had no rings."""
    killed = [
        span
        for (store, _), journal in coverage.journals.items()
        for span in _last_spans(journal)
        if was_cut_short(store, span)
    ]
    unsampled = [
        entry
        for journal in coverage.journals.values()
        for entry in journal.entries
        if isinstance(entry, Unsampled)
    ]
    warnings = [_describe(killed)] if killed else []
    if unsampled:
        warnings.append(describe_unsampled(unsampled))
    return warnings


def was_cut_short(store: str, span: Span) -> bool:
    """Return whether this last span of a recording ended before the command did."""
    writer = Writer.parse(str(span.on.writer))
    if span.ending is not None or writer is None:
        return span.ending == "killed" or (span.ending == "crashed" and writer is not None)
    try:
        with access.open_for_reading(store) as root:
            is_alive = leases.is_alive(root, writer)
    except StoreError:
        return False
    if is_alive is None:  # It has ended since its journal was read, or its lease was cleared away.
        return time.time_ns() - span.end_ns > leases.EVIDENCE_SECONDS * SECOND_NS
    return not is_alive


def _last_spans(journal: Journal) -> list[Span]:
    """Return the last span of each recording in a journal. A service's spans name no writer."""
    spans = (s for s in journal.spans() if s.on.writer or s.ending == "killed")
    return list({str(span.on.writer): span for span in spans}.values())


def _describe(spans: list[Span]) -> str:
    ranks = sorted({rank for span in spans if isinstance(rank := span.on.rank, int)})
    named = ", ".join(map(str, ranks[:_MAX_NAMED_RANKS]))
    if more := len(ranks[_MAX_NAMED_RANKS:]):
        named += f" and {more:,} more"
    whose = f" of rank{'s' * (len(ranks) > 1)} {named}" if ranks else ""
    return (
        f"the recording{whose} was cut short: it was killed before its command ended, so what ran "
        f"after {format_local(min(span.end_ns for span in spans))} is missing"
    )
