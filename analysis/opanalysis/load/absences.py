"""Names the nodes that a profile lacks."""

from opanalysis.hosts import abbreviate
from opanalysis.load.parts import Part
from opanalysis.load.sources import Source


def require_something(part: Part, sources: list[Source]) -> None:
    """One node among many may fail. A session that no source has is a mistake."""
    for failure in part.failures:
        is_named = failure.session in part.request.sessions
        is_only = not sources[1:] and failure.source == sources[0].name
        is_nowhere = is_named and failure.session not in part.sessions
        if not part.sessions or is_nowhere or (is_only and failure.session is None):
            raise failure.error


def missing_hosts(part: Part, sources: int) -> set[str]:
    """Those that were asked for, by name or by their directory, and were not sampling then."""
    wanted = part.request.selection.hosts
    silent = part.known_hosts - part.sampled_hosts if sources > 1 else set()
    silent = {host for host in silent if not wanted or host in wanted}
    return silent | wanted.absent_from(part.sampled_hosts | silent)


def warnings_of(part: Part) -> list[str]:
    warnings = []
    for source, session, error in part.failures:
        is_read = source in part.coverage.stores
        what = f"the session {session} of {source}" if session and is_read else source
        warnings.append(f"{what} is left out: {error.message}")
    if part.fold.series():
        absent = part.request.selection.values.get("job", set()) - part.selected_jobs
        warnings += [
            f"job {job} has no samples in what was read" for job in sorted(map(str, absent))
        ]
    missing = part.coverage.missing_hosts
    if missing and part.coverage.hosts:  # Otherwise the profile says why it is empty.
        selection = part.request.selection
        when = "" if selection.since_ns is None and selection.until_ns is None else " for that time"
        warnings.append(f"nothing was read of {abbreviate(missing)}{when}")
    return warnings
