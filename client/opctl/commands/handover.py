"""Give a job's owner this node's part of its profile. It is for root, in a scheduler's epilog.

The archive holds that user's samples of that job. It is written as the user, where only they can
read it, into the folder that the setting job_archives names, with the job's summary as text.
The user's oldest jobs are removed when their archives outgrow the setting max_job_archives.

It needs no name service: the groups are those that the job had, and the home can come from the
job's environment. If it is repeated, the new archive covers both runs, and the earlier one gets the
ending .replaced and is not read.
"""

import argparse
import contextlib
import itertools
import os
import tempfile
import time
from typing import BinaryIO

from opanalysis.archives import retention
from opanalysis.archives.handover import (
    archive_name,
    credentials_of,
    drop_privileges,
    earlier_archives,
    link_name,
    recorded_account,
    write_private,
)
from opanalysis.archives.writing import write_archive
from opanalysis.load.job_archives import archives_folder
from opanalysis.load.job_inventory import take_inventories
from opanalysis.load.selection import Selection, parse_owner
from opanalysis.load.sources import find_sources
from opanalysis.profile import Profile, load
from opanalysis.times import parse_span_ns
from opcore import jobs
from opcore.config import read_config
from opcore.errors import (
    AccessDenied,
    DaemonUnavailable,
    NotRecorded,
    OpctlError,
    StoreError,
    UsageError,
)
from opcore.settings import Settings
from opcore.store import access
from opcore.store.bounds import Bounds
from opcore.store.job_record import JobRecord
from opcore.store.user_view import job_record_of, journal_of
from opcore.units import SECOND_NS
from opctl import slurm
from opctl.arguments.control import add_control, client_for
from opctl.client import Client
from opctl.job_summary import import_ahead, judge_node, verdict_relay, write_summary
from opctl.output import confirm, warn

_RECENT_NS = 30 * 86400 * SECOND_NS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)
    parser.add_argument("--job", required=True, metavar="ID", help="the job")
    parser.add_argument("--user", required=True, metavar="USER", help="its owner, by name or uid")
    parser.add_argument(
        "--since", metavar="TIME", help="when it began, which spares reading older samples"
    )
    parser.add_argument(
        "--cluster", metavar="NAME", help="its cluster (default: the setting, or Slurm's name)"
    )


def run(arguments: argparse.Namespace) -> None:
    job, uid = jobs.check_id(arguments.job), parse_owner(arguments.user)
    if uid is None or uid >= 2**32 - 1:
        raise UsageError(f"{arguments.user!r} is nobody", hint="give the owner's name or uid")
    if os.geteuid() != 0:
        raise AccessDenied(
            "only root may hand a profile over", hint="for your own, use `opctl archive --job ID`"
        )
    since_ns, _ = parse_span_ns(arguments.since, None, None)
    with client_for(arguments) as client:
        settings = _dump(client)
    cluster = jobs.local_cluster(jobs.check_cluster(arguments.cluster or settings.cluster))
    since = None if since_ns is None else since_ns // SECOND_NS
    profile = _load_job(client.session_dir, job, uid, since)
    # A requeued job's record covers its earlier runs too.
    if starts := [record.start_ns for record in profile.coverage.partial_records]:
        since = min(starts) // SECOND_NS
        profile = _load_job(client.session_dir, job, uid, since)
    if not (profile.series or profile.coverage.records):
        # A job that had a cgroup has a record, even if it only slept.
        warn(
            f"job {job} has no profile here: it ran nothing on this node, the daemon was stopped, "
            "or its cgroup is not recognised; see `opctl report --by cgroup` and job_pattern"
        )
        return
    records = [*itertools.chain(*profile.coverage.records.values())]
    job = next((record.job for record in records if record.job), job)  # It may have been a name.
    job_name = _confirmed_name(client, job, records)
    if not recorded_account(uid, records).home:
        records += _recent_records(client.session_dir, uid)
    owner = credentials_of(uid, records)
    folder = f"{archives_folder(settings.job_archives, uid, recorded_account(uid, records))}/{job}"
    # Readers add archives up, so no two may have the same samples. They would after an epilog
    # that is repeated, or if a requeued job comes back within one time slice.
    host, replaced, kept = os.uname().nodename, [], []
    for earlier in earlier_archives(owner, folder, host, cluster):
        if earlier.written_ns <= _start_ns(profile):
            kept.append(earlier.name)
            continue
        if since is not None and (earlier.since or 0) < since:
            longer = _load_job(client.session_dir, job, uid, earlier.since)
            if _began_after(longer, earlier.written_ns):  # An earlier job had this ID.
                kept.append(earlier.name)
                continue
            since, profile = earlier.since, longer
        replaced.append(earlier.name)
    if (name := archive_name(host, since, cluster)) in kept:  # An earlier job had this ID.
        name = archive_name(host, _start_ns(profile) // SECOND_NS, cluster)
    _restrict_to_owner(profile, uid, cluster, job_name)
    with tempfile.TemporaryDirectory(prefix="opctl-") as scratch:
        # With no binaries, root opens no path that the job chose.
        write_archive(profile, f"{scratch}/{name}", with_binaries=False)
        archive = open(f"{scratch}/{name}", "rb")  # noqa: SIM115 - it outlives its folder
    with archive, verdict_relay(client, job) as send_verdict:
        with access.open_for_reading(client.session_dir) as root:
            bounds = (Bounds.load(root) or Bounds()).under(settings)
        import_ahead()
        drop_privileges(owner)
        if bounds.max_job_archives:
            _make_room(archive, folder, name, bounds.max_job_archives)
        write_private(archive, folder, name, replaced)
        for warning in profile.warnings:
            warn(warning)
        try:
            if job_name:
                link_name(folder, job_name)
            judge_node(folder, name, job_name or job, send_verdict)
            write_summary(folder, job, cluster)
        except (OpctlError, ImportError, OSError) as error:
            warn(f"the job's summary is not written: {error}")
    confirm(f"Wrote {profile.total:,} samples to {folder}/{name}.")


def _confirmed_name(client: Client, job: str, records: list[JobRecord]) -> str | None:
    """Return the job's name, such as `4711_3`, and correct the store if its claim was false."""
    claim = next((record.name for record in records if record.name), None)
    if (name := claim and slurm.confirmed_name(job, claim)) != claim:
        with contextlib.suppress(OpctlError):
            client._rename_job(job, name)
    return name


def _recent_records(session_dir: str, uid: int) -> list[JobRecord]:
    """Return the records of the user's other jobs, for one that was run with no environment."""
    selection = Selection(owners=[uid], since_ns=time.time_ns() - _RECENT_NS)
    inventories = take_inventories(find_sources(session_dir, None), [], selection)
    return [record for inventory in inventories for record in inventory.records]


def _restrict_to_owner(profile: Profile, uid: int, cluster: str | None, name: str | None) -> None:
    """Take out of the journals and records all that tells of other users."""
    journals, records = profile.coverage.journals, profile.coverage.records
    journals.update({source: journal_of(journal, uid) for source, journal in journals.items()})
    for source, listed in records.items():
        views = filter(None, (job_record_of(record, uid) for record in listed))
        records[source] = [view.replace(cluster=cluster, name=name) for view in views]


def _make_room(archive: BinaryIO, folder: str, name: str, max_bytes: int) -> None:
    """Remove old jobs first, since the write may need the quota. A failure is only a warning."""
    top, job = os.path.split(folder)
    try:
        for removed in retention.make_room(
            top, retention.IndexEntry.of(archive, job, name), max_bytes
        ):
            confirm(f"Removed the profile of job {removed}, to stay within max_job_archives.")
    except StoreError as error:
        warn(f"the archives in {top} may exceed max_job_archives: {error.message}")


def _load_job(session_dir: str, job: str, uid: int, since: int | None) -> Profile:
    """Read every session, since a nightly `save` may have split the job in two."""
    try:
        return load(session_dir, since=since or 0, user=uid, job=job)
    except NotRecorded:  # No sample has any job.
        profile = load(session_dir, since=since or 0, user=uid, by=[])
        return profile.with_series([])


def _start_ns(profile: Profile) -> int:
    """Return a time that no sample precedes. A slice may begin before the sampling did."""
    journals = profile.coverage.journals.values()
    began = [span.start_ns for journal in journals for span in journal.spans()]
    records = itertools.chain(*profile.coverage.records.values())
    starts = [*(one.start_ns for one in profile.series), *(one.start_ns for one in records)]
    return max(min(starts, default=0), min(began, default=0))


def _began_after(profile: Profile, time_ns: int) -> bool:
    records = itertools.chain(*profile.coverage.records.values())
    return min((record.start_ns for record in records), default=0) > time_ns


def _dump(client: Client) -> Settings:
    """Have the job's last samples stored, and return the settings that hold."""
    settings = None
    try:
        settings = client.status()["settings"]
        client.dump()
    except OpctlError as error:
        if settings or not isinstance(error, DaemonUnavailable):
            warn(f"the job's last samples may be missing: {error.message}")
    return Settings.parse(settings or read_config(None))
