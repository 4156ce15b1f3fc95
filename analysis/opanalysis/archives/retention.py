"""Holds one user's job archives within a size, by removing their oldest jobs.

It runs as that user. An archive is removed only if it is in the index, and still has the content
that the index records. The index is a folder of empty folders whose names are the entries. So many
nodes can add to it with no lock, and each learns the total from one listing. A name is
NS,SIZE,DIGEST,JOB,NAME, with 32 hex digits of the archive's SHA-256, and no suffix on its name.

A job goes with the archives of all its nodes or not at all, until a tenth of the bound is free. The
job that is being handed over always stays.
"""

import contextlib
import os
import re
import stat
import time
from collections import defaultdict
from typing import BinaryIO, NamedTuple, Self

from opanalysis.archives.handover import REPLACED_SUFFIX, is_summary
from opanalysis.archives.writing import TAR_SUFFIX
from opanalysis.load.job_archives import is_name_link
from opcore.digest import sha256_hex
from opcore.errors import StoreError
from opcore.store.folder import Folder, store_errors

INDEX_FOLDER = ".expiring"
# So that the bound also limits the number of files, as quotas do.
_MIN_CHARGE_BYTES = 64 << 10
# An entry comes before its archive, which another node may be writing for this long.
_WRITE_TIMEOUT_SECONDS = 3600
_ENTRY = re.compile(r"(\d{1,20}),(\d{1,20}),([0-9a-f]{32}),(\w[^,]*),(\w.*)", re.ASCII)


class IndexEntry(NamedTuple):
    """An archive that may expire."""

    written_ns: int
    size: int
    digest: str
    job: str
    name: str

    @classmethod
    def of(cls, archive: BinaryIO, job: str, name: str) -> Self:
        digest, size = _digest_of(archive), archive.tell()
        archive.seek(0)
        return cls(time.time_ns(), size, digest, job, name)

    @property
    def charge(self) -> int:
        """The bytes that it counts for, against the limit."""
        return max(self.size, _MIN_CHARGE_BYTES)

    def __str__(self) -> str:
        """Return its name, without the suffix, so that no search takes it for an archive."""
        return ",".join(map(str, self)).removesuffix(TAR_SUFFIX)


def make_room(top: str, new: IndexEntry, max_bytes: int) -> list[str]:
    """Index an archive that is about to be written, and return the jobs removed to make room.

    `top` holds the folders of the user's jobs. Raises StoreError.
    """
    with store_errors("open", top):
        os.makedirs(top, 0o700, exist_ok=True)
        if os.stat(top).st_uid not in (0, os.geteuid()):
            return []  # Someone else has taken the name, so the archive will be refused.
        jobs = Folder(os.open(top, os.O_RDONLY | os.O_DIRECTORY), top)
    with jobs, jobs.folder(INDEX_FOLDER, create=True) as index:
        if (owner := os.fstat(index.descriptor).st_uid) != os.geteuid():
            raise StoreError(f"{index.path} belongs to uid {owner}", hint="have it removed")
        entries = [
            IndexEntry(int(match[1]), int(match[2]), match[3], match[4], match[5] + TAR_SUFFIX)
            for match in filter(None, map(_ENTRY.fullmatch, index.names()))
        ]
        removed = []
        if new.charge + sum(entry.charge for entry in entries) > max_bytes:
            removed = _shrink(jobs, index, entries, new, max_bytes)
        index.folder(str(new), create=True).close()
    return removed


def _shrink(
    jobs: Folder, index: Folder, entries: list[IndexEntry], new: IndexEntry, max_bytes: int
) -> list[str]:
    """Shrink to nine tenths of the limit, so that the next handovers need not do this again."""
    by_job: dict[str, list[IndexEntry]] = defaultdict(list)
    for entry in sorted(entries):
        by_job[entry.job].append(entry)
    charges = {job: _charge_of(jobs, own) for job, own in by_job.items()}
    total = new.charge + sum(charges.values())
    target = max_bytes * 9 // 10 if total > max_bytes else max_bytes
    removed = []
    for job, own in sorted(by_job.items(), key=lambda item: item[1][-1].written_ns):
        is_gone = (
            not charges[job] and own[-1].written_ns < new.written_ns - _WRITE_TIMEOUT_SECONDS * 1e9
        )
        if job != new.job and (is_gone or (charges[job] and total > target)):
            if charges[job] and _remove_job(jobs, own):
                removed.append(job)
            total -= charges[job]
            for entry in own:
                index.remove(str(entry))
    for link in (f"{jobs.path}/{name}" for name in (jobs.names() if removed else ())):
        with contextlib.suppress(OSError):  # Another node may be doing the same.
            if is_name_link(link) and os.readlink(link) in removed:
                os.unlink(link)
    return removed


def _charge_of(jobs: Folder, entries: list[IndexEntry]) -> int:
    """Return a job's charge, without the archives that the user has removed or renamed."""
    found = {}
    with contextlib.suppress(StoreError), jobs.folder(entries[0].job) as folder:
        for entry in entries:
            for name in (entry.name, entry.name + REPLACED_SUFFIX):
                if folder.size_of(name) == entry.size:
                    found[name] = entry.charge
    return sum(found.values())


def _remove_job(jobs: Folder, entries: list[IndexEntry]) -> bool:
    """Remove all of a job's archives or none, since a report on the rest would mislead."""
    job, digests = entries[0].job, {(entry.name, entry.digest) for entry in entries}
    try:
        with jobs.folder(job) as folder:
            names = [
                name
                for name in folder.names()
                if name.removesuffix(REPLACED_SUFFIX).endswith(TAR_SUFFIX) and name[0] != "."
            ]
            ours = [name for name in names if _is_indexed(folder, name, digests)]
            if any(name.endswith(TAR_SUFFIX) for name in set(names) - set(ours)):
                return False
            for name in (*ours, *filter(is_summary, folder.names())):
                folder.remove(name)
    except StoreError:
        if jobs.has(job):  # Otherwise another node has just removed it.
            raise
    with contextlib.suppress(OSError):  # The user may keep files of their own in it.
        os.rmdir(job, dir_fd=jobs.descriptor)
    return True


def _is_indexed(folder: Folder, name: str, digests: set[tuple[str, str]]) -> bool:
    try:
        status = os.lstat(name, dir_fd=folder.descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
            return False
        with open(folder.open(name, os.O_RDONLY), "rb") as file:
            return (name.removesuffix(REPLACED_SUFFIX), _digest_of(file)) in digests
    except (OSError, StoreError):
        return False


def _digest_of(file: BinaryIO) -> str:
    return sha256_hex(iter(lambda: file.read(1 << 20), b""))[:32]
