"""Works out which hosts, sessions and jobs a profile lacks, and whether that is an error."""

from opanalysis.hosts import abbreviate
from opanalysis.load.results import ReadResult
from opanalysis.load.sources import Source


def raise_if_unusable(result: ReadResult, sources: list[Source]) -> None:
    """Raise a read error if nothing was read, or if no source has a session that was asked for.

    One node among many may fail. That only gives a warning.
    """
    for failure in result.failures:
        is_named = failure.session in result.request.sessions
        is_only = not sources[1:] and failure.source == sources[0].name
        is_nowhere = is_named and failure.session not in result.sessions
        if not result.sessions or is_nowhere or (is_only and failure.session is None):
            raise failure.error


def missing_hosts(result: ReadResult, sources: int) -> set[str]:
    """Return the hosts that were asked for, by name or by directory, and were not sampling."""
    wanted = result.request.selection.hosts
    silent = result.known_hosts - result.sampled_hosts if sources > 1 else set()
    silent = {host for host in silent if not wanted or host in wanted}
    return silent | wanted.absent_from(result.sampled_hosts | silent)


def warnings_of(result: ReadResult) -> list[str]:
    """Return a warning for each source, job and host that the profile lacks."""
    warnings = []
    for source, session, error in result.failures:
        is_read = source in result.coverage.stores
        what = f"the session {session} of {source}" if session and is_read else source
        warnings.append(f"{what} is left out: {error.message}")
    if result.aggregated.series():
        found = {one.job for listed in result.coverage.records.values() for one in listed}
        found |= result.selected_jobs
        warnings += [
            f"job {name} has no samples in what was read"
            for name, ids in sorted(result.request.selection.job_names.items())
            if found.isdisjoint(ids)
        ]
    missing = result.coverage.missing_hosts
    if missing and result.coverage.hosts:  # Otherwise the profile says why it is empty.
        selection = result.request.selection
        when = "" if selection.since_ns is None and selection.until_ns is None else " for that time"
        warnings.append(f"nothing was read of {abbreviate(missing)}{when}")
    return warnings
