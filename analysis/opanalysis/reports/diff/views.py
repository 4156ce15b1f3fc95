"""Chooses whether two profiles are compared by cost or by share."""

from opanalysis.dataset import Dataset
from opanalysis.load.duplicates import import_entry
from opanalysis.reports.diff.operands import range_of
from opcore.units import SECOND_NS

COST, SHARE = "cost", "share"
VIEWS = COST, SHARE

# A daemon's session of this length is taken for a stretch of a machine's time, not for one run.
_LONG_SESSION_NS = 3600 * SECOND_NS
# Lengths that differ by less leave costs well within the tolerance.
_SAME_LENGTH = 1.02


def choose_view(old: tuple[str, Dataset], new: tuple[str, Dataset]) -> tuple[str, str | None]:
    """Return the default view, and the reason if that is the share.

    A run does a piece of work, and being shorter is its result, so runs are compared by cost. The
    cost of a stretch of time grows with its length, so unlike lengths are compared by share.
    """
    before, after = _sampled_ns(*old), _sampled_ns(*new)
    if not (_is_stretch(*old, before) or _is_stretch(*new, after)):
        return COST, None
    if max(before, after) <= _SAME_LENGTH * min(before, after):
        return COST, None
    lengths = " and ".join(
        f"{ns / SECOND_NS:,.{0 if ns > 10**11 else 1}f} s" for ns in (before, after)
    )
    return SHARE, f"the sides were sampled for {lengths}"


def _is_stretch(name: str, profile: Dataset, length_ns: int) -> bool:
    if range_of(name):
        return True
    coverage = profile.coverage
    jobs = {series.job for series in profile.series}
    is_job = len(jobs) == 1 and None not in jobs
    is_recording = all(span.on.writer for span in coverage.spans)
    is_imported = all(map(import_entry, coverage.journals.values()))
    start_ns, end_ns = profile.span_ns()
    is_long = min(length_ns, end_ns - start_ns) >= _LONG_SESSION_NS
    return is_long and not (is_job or is_recording or is_imported)


def _sampled_ns(name: str, profile: Dataset) -> int:
    """Return for how long sampling was on, summed over hosts. A range's idle time counts too."""
    start_ns, end_ns = profile.span_ns()
    spans = profile.coverage.spans
    if spans and (window := range_of(name)):
        since_ns, until_ns = window
        start_ns = min(start_ns, since_ns or min(span.start_ns for span in spans))
        end_ns = max(end_ns, until_ns or max(span.end_ns for span in spans))
    # The ranks of a recording each have a span, and an archive repeats those of its store.
    total_ns, reached = 0, dict.fromkeys((span.on.host for span in spans), start_ns)
    for span in sorted(spans, key=lambda span: span.start_ns):
        host, until_ns = span.on.host, min(span.end_ns, end_ns)
        total_ns += max(until_ns - max(span.start_ns, reached[host]), 0)
        reached[host] = max(reached[host], until_ns)
    return total_ns or end_ns - start_ns
