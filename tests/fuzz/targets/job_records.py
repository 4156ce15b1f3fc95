"""A job record whose checksums hold, whatever it says, and an index of any bytes."""

import contextlib
import tempfile
from pathlib import Path

import msgpack

from opcore.errors import NewerFormat
from opcore.store import access, blocks, job_files
from opcore.store.job_files import JobReader
from opcore.store.job_record import JobRecord
from tests.fuzz.mutation import unpacked

QUICK_ROUNDS = 500
_RECORD_BLOCK = 6
_RECORD = JobRecord(
    job="1", host="n", owner=7, start_ns=1, end_ns=2, cpus=[0], files=["7/a.samples"], cpu_ns=3
)


def seeds():
    # Its empty slots are left out, so that mutations fall on what matters.
    index = job_files.encode_files([_RECORD])["jobs/index"].rstrip(b"\0")
    yield msgpack.packb([(1, _RECORD.encode(), index)])


def check(data):
    for revision, content, index in unpacked(data, int, dict, bytes):
        with tempfile.TemporaryDirectory() as session:
            day = Path(session, "jobs", "0")
            day.mkdir(parents=True)
            block = blocks.encode_block(_RECORD_BLOCK, revision % 2**64, content)
            (day / "7.jobs").write_bytes(blocks.preamble(job_files.MAGIC) + block)
            (day.parent / "index").write_bytes(index.ljust(4096, b"\0"))
            with access.open_for_reading(session) as folder, contextlib.suppress(NewerFormat):
                reader = JobReader(folder)
                for record in reader.find("1") + reader.between():
                    assert record.owner == 7
                    assert not any(".." in name.split("/") for name in record.files or ())
                    assert JobRecord.decode(record.encode()) == record
                job_files.append(folder, [_RECORD])
                assert _RECORD in JobReader(folder).between()
