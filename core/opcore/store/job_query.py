"""The one question that readers ask of a session's job records, in a store or through a daemon."""

from collections.abc import Collection
from typing import NamedTuple

import msgpack
import zstandard

from opcore.store import job_files, layout, user_view
from opcore.store.folder import Folder
from opcore.store.job_record import JobRecord


class JobQuery(NamedTuple):
    """Asks for these `jobs`, or without any for the `owners`' records that overlap the span."""

    jobs: Collection[str] = ()
    since_ns: int | None = None
    until_ns: int | None = None
    owners: Collection[int | None] = ()


class JobAnswer(NamedTuple):
    """If it `is_complete`, the records tell of every sample of the jobs that were asked for."""

    records: list[JobRecord]
    is_complete: bool
    problems: list[str]

    def seen_by(self, uid: int, query: JobQuery) -> "JobAnswer":
        """Return one user's view. They may have samples in a job that is not theirs."""
        own = f"{layout.owner_folder(uid)}/"
        is_guest = any(
            record.files is None or any(name.startswith(own) for name in record.files)
            for record in self.records
            if record.owner != uid
        )
        views = (user_view.job_record_of(record, uid) for record in self.records)
        is_complete = self.is_complete and bool(query.jobs) and not is_guest
        problems = ["some job records are damaged; `opctl verify` tells an administrator which"]
        return JobAnswer(list(filter(None, views)), is_complete, problems * bool(self.problems))

    def pack(self) -> bytes:
        records = [record.encode() for record in self.records]
        return zstandard.compress(msgpack.packb([records, self.is_complete, self.problems]))

    @classmethod
    def unpack(cls, data: bytes) -> "JobAnswer":
        records, is_complete, problems = msgpack.unpackb(zstandard.decompress(data))
        return cls(list(map(JobRecord.decode, records)), is_complete, problems)


def ask(session: Folder, query: JobQuery) -> JobAnswer:
    """Read the records in a session's own folder. Raises StoreError."""
    reader = job_files.JobReader(session)
    if query.jobs:
        records = [record for job in query.jobs for record in reader.find(job)]
        if not (records or job_files.is_complete(session)):
            records = reader.find(None)  # It may be a recording that was made within the job.
    else:
        records = reader.between(query.since_ns, query.until_ns, query.owners)
    # Afterwards, since a writer that fails to list a file withdraws its promise.
    return JobAnswer(
        records, not reader.problems and job_files.is_complete(session), reader.problems
    )
