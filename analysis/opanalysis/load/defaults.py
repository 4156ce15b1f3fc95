"""Chooses where to read when no place is given: ./opctl_data, the service, or a job's archives."""

import contextlib
import copy
import os

from opanalysis.load.planning import extents_of
from opanalysis.load.selection import Selection
from opanalysis.load.sources import Source, find_sources
from opanalysis.paths import Paths
from opcore.errors import StoreError
from opcore.locations import session_directory
from opcore.store.layout import CURRENT


def sources_for(
    session_dir: Paths, archive: Paths, sessions: list[str], selection: Selection
) -> list[Source]:
    """Find the sources. With no place given, a job's archives are among them."""
    jobs = selection.values.get("job")
    if not jobs or session_dir is not None or archive or sessions:
        return find_sources(session_dir, archive, selection.hosts)
    from opanalysis.load.job_archives import (
        archives_by_job,
        by_cluster,
        of_one_cluster,
        own_cluster,
    )

    found = archives_by_job(list(map(str, jobs)), selection.owners)
    found = {job: of_one_cluster(job, paths, selection.cluster) for job, paths in found.items()}
    if not (paths := list(dict.fromkeys(path for listed in found.values() for path in listed))):
        return find_sources(None, None, selection.hosts)
    archives = find_sources(None, paths)
    clusters = by_cluster(paths).keys() - {None}
    is_elsewhere = clusters and all(found.values()) and own_cluster() not in (None, *clusters)
    if is_elsewhere or not os.path.isdir(session_directory()):
        return archives
    # The job may still be running on this node, or have come back to it.
    store = Source(session_directory(), False)
    if all(found.values()):
        starts = (extent.start_ns for one in archives for extent in extents_of(one))
        store.is_optional, store.since_ns = True, min(starts, default=None)
    return [*archives, store]


def alternatives(
    sources: list[Source], sessions: list[str], selection: Selection
) -> list[list[Source]]:
    """Return the sources to try in turn. Two stores are never added up: both saw the same runs.

    The service is asked first about a time or a job, and ./opctl_data about anything else.
    """
    service = sources[0].alternative
    if service is None:
        return [sources]
    if not selection.is_historical:
        stores = [sources[0], service]
        return [[next((one for one in stores if _has(one, sessions or [CURRENT])), sources[0])]]
    stores = [one for one in (service, sources[0]) if not sessions or _has(one, sessions)]
    return [[store] for store in stores or sources]


def choose_default_store(
    sources: list[Source], sessions: list[str], selection: Selection
) -> list[Source]:
    """Choose between the default stores now, so that both sides of a diff use the same one."""
    if sources[0].alternative is None:
        return sources
    store = copy.copy(alternatives(sources, sessions, selection)[0][0])
    store.alternative = None
    return [store]


def _has(source: Source, sessions: list[str]) -> bool:
    with contextlib.suppress(StoreError):
        return set(sessions) <= set(source.sessions())
    return False
