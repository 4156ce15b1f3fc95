"""Names the nodes that a profile lacks."""

from opanalysis.cluster.hosts import abbreviate
from opanalysis.cluster.parts import Part


def require_something(part: Part, sources: int) -> None:
    """One node among many may fail. A session that no source has is a mistake."""
    for failure in part.failures:
        is_nowhere = (
            failure.session in part.request.sessions and failure.session not in part.sessions
        )
        is_only = sources == 1 and failure.source == part.coverage.sources[0].name
        if is_only or not part.sessions or is_nowhere:
            raise failure.error


def missing_hosts(part: Part, sources: int) -> set[str]:
    """Those that were asked for, by name or by their directory, and were not sampling then."""
    wanted = part.request.selection.hosts
    silent = part.known_hosts - part.sampled_hosts if sources > 1 else set()
    silent = {host for host in silent if not wanted or host in wanted}
    return silent | wanted.absent_from(part.sampled_hosts | silent)


def warnings_of(part: Part) -> list[str]:
    warnings = [f"{one.source} is left out: {one.error.message}" for one in part.failures]
    missing = part.coverage.missing_hosts
    if missing and part.coverage.hosts:  # Otherwise the profile says why it is empty.
        selection = part.request.selection
        when = "" if selection.since_ns is None and selection.until_ns is None else " for that time"
        warnings.append(f"nothing was read of {abbreviate(missing)}{when}")
    return warnings
