"""Appends and reads a session's job records: `jobs/DAY/OWNER.jobs`, and `jobs/index`.

A record is in the file of every day that it covers, so a span of days needs only those days'
folders. The index finds a job's latest record in two reads. It holds nothing that the records do
not, so a damaged one costs time and no record. There is one writer, and readers take no lock.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import msgpack

from opcore.digest import sha256_hex
from opcore.errors import NewerFormat, StoreError
from opcore.store import blocks, job_index, layout
from opcore.store.blocks import Header, Reader
from opcore.store.expansion import ExpansionBudget
from opcore.store.floor import Space
from opcore.store.folder import DISK_BLOCK_BYTES, Folder, disk_growth, store_errors
from opcore.store.job_index import DamagedIndex, JobIndex, Slot
from opcore.store.job_record import JobRecord
from opcore.units import SECOND_NS

MAGIC = b"OPCTLJOB"
SUFFIX = ".jobs"
_INDEX = "index"
_COMPLETE = "complete"
_RECORD_BLOCK = 6
# A block's sequence number has the top of the record's identity above its revision.
_REVISION_BITS = 32
_DAY_NS = 86400 * SECOND_NS
# A start that was dated by an unset clock must not make a folder for every day since 1970.
_MAX_DAYS = 400
_DAY_NAME = re.compile(r"0|[1-9][0-9]{0,5}")
_FILE_NAME = re.compile(rf"(?:([0-9]{{1,10}})|{layout.UNKNOWN_OWNER})\{SUFFIX}")


class JobReader:
    """Reads the latest record of each job and host. `problems` name the damage that it met.

    Its methods raise StoreError. They return every owner's records, whole: for an ordinary user,
    pass each through `user_view.job_record_of`.
    """

    def __init__(self, session: Folder) -> None:
        self._session = session
        self.problems: list[str] = []

    def find(self, name: str | None) -> list[JobRecord]:
        """Return the records, of each cluster and host, of the jobs with this ID or other name."""
        if not self._session.has(layout.JOBS):
            return []
        with self._session.folder(layout.JOBS) as jobs:
            try:
                with _open_index(jobs) as (index, _):
                    return self._find(jobs, index, name)
            except DamagedIndex:
                return self._find(jobs, self._derive_index(jobs), name)

    def _find(self, jobs: Folder, index: JobIndex, name: str | None) -> list[JobRecord]:
        found = []
        for slot in index.slots_of(_job_hash(name)):
            record = _record_at(jobs, slot, self.problems)
            if record and record.job != name:  # A later revision may have lost that name.
                own = _slot_of(record, slot.revision, slot.day, slot.position)
                record = self._latest(jobs, index, own, record)
            if record and name in (record.job, *record.other_names):
                found.append(record)
        return _in_order(found)

    def between(
        self,
        since_ns: int | None = None,
        until_ns: int | None = None,
        owners: Collection[int | None] = (),
    ) -> list[JobRecord]:
        """Return the records that overlap the span. With `owners`, only their files are read."""
        if not self._session.has(layout.JOBS):
            return []
        with self._session.folder(layout.JOBS) as jobs:
            days = [
                day
                for day in _days_in(jobs)
                if (since_ns is None or (day + 1) * _DAY_NS > since_ns)
                and (until_ns is None or day * _DAY_NS < until_ns)
            ]
            found: dict[int, tuple[Slot, JobRecord]] = {}
            for slot, record in _scan(jobs, days, owners, self.problems):
                if slot.identity not in found or _is_later(slot, found[slot.identity][0]):
                    found[slot.identity] = slot, record
            try:
                with _open_index(jobs) as (index, _):
                    records = [self._latest(jobs, index, *pair) for pair in found.values()]
            except DamagedIndex:
                index = self._derive_index(jobs)
                records = [self._latest(jobs, index, *pair) for pair in found.values()]
        return _in_order(
            record
            for record in records
            if record.overlaps(since_ns, until_ns) and (not owners or record.owner in owners)
        )

    def latest(self) -> list[JobRecord]:
        """Return the records of the last two days that have any. Running jobs are among them."""
        if not self._session.has(layout.JOBS):
            return []
        with self._session.folder(layout.JOBS) as jobs:
            days = _days_in(jobs)[-2:]
        return self.between(days[0] * _DAY_NS) if days else []

    def check(self) -> None:
        """Read every record and every slot of the index, and add all damage to `problems`."""
        with self._session.folder(layout.JOBS) as jobs:
            for _ in _scan(jobs, _days_in(jobs), (), self.problems, with_superseded=True):
                pass
            try:
                with _open_index(jobs) as (index, _):
                    for slot in index.all_slots():
                        _record_at(jobs, slot, self.problems)
            except DamagedIndex:
                self._derive_index(jobs)

    def _latest(self, jobs: Folder, index: JobIndex, slot: Slot, record: JobRecord) -> JobRecord:
        """Return the revision that the index gives, which may lie in a file that was not read."""
        latest = index.get(slot.job_hash, slot.identity)
        if latest is None or latest == slot:
            return record
        return _record_at(jobs, latest, self.problems) or record

    def _derive_index(self, jobs: Folder) -> JobIndex:
        slots = _latest_slots(jobs)
        if slots:
            self.problems.append(f"{jobs.path}/{_INDEX} is damaged, so every job record is read")
        return JobIndex.of_bytes(job_index.encode(slots, len(slots)))


def append(session: Folder, records: Iterable[JobRecord]) -> int:
    """Store and sync records, each superseding any of its identity. Raises StoreError.

    After a failure or a crash, append them again. Superseded records stay until their day goes.
    Returns the disk space that they took.
    """
    if not (latest := _last_of_each(records)):
        return 0
    folder_size = session.size_of(layout.JOBS)
    with session.folder(layout.JOBS, create=True) as jobs:
        index_size = jobs.size_of(_INDEX)
        try:
            grown = _append(jobs, latest)
        except DamagedIndex:
            slots = _latest_slots(jobs)
            _replace_index(jobs, slots, len(slots) + _slot_count(latest))
            grown = _append(jobs, latest)
        grown += disk_growth(index_size, jobs.size_of(_INDEX))
    return grown + disk_growth(folder_size, session.size_of(layout.JOBS))


def encode_files(records: Iterable[JobRecord]) -> dict[str, bytes]:
    """Return the files of a new session that has these records, by their paths within it."""
    files: dict[str, bytearray] = defaultdict(lambda: bytearray(blocks.preamble(MAGIC)))
    slots: dict[int, Slot] = {}
    for record in _last_of_each(records).values():
        for day in _days_of(record):
            data = files[f"{layout.JOBS}/{day}/{_file_name(record.owner)}"]
            own = _slot_of(record, 1, day, len(data))
            slots |= {slot.identity: slot for slot in (own, *_slots_of_other_names(record, own))}
            data += _encode(record, 1)
    if slots:
        files[f"{layout.JOBS}/{_INDEX}"] = bytearray(job_index.encode(slots.values(), len(slots)))
    return {path: bytes(data) for path, data in files.items()}


def is_complete(session: Folder) -> bool:
    """Whether every job that has samples in the session has a record, which lists their files."""
    if not session.has(layout.JOBS):
        return False
    with session.folder(layout.JOBS) as jobs:
        return jobs.has(_COMPLETE)


def set_complete(session: Folder, complete: bool) -> None:
    with session.folder(layout.JOBS, create=True) as jobs:
        if complete:
            os.close(jobs.open(_COMPLETE, os.O_WRONLY | os.O_CREAT))
        else:
            jobs.remove(_COMPLETE)
            jobs.sync()


def has_records(session: Folder) -> bool:
    if not session.has(layout.JOBS):
        return False
    with session.folder(layout.JOBS) as jobs:
        return bool(_days_in(jobs))


def remove_days(session: Folder, before_ns: int) -> None:
    """Remove the days that end by then. Their slots go when the index is next written whole."""
    if session.has(layout.JOBS):
        with session.folder(layout.JOBS) as jobs:
            for day in _days_in(jobs):
                if (day + 1) * _DAY_NS <= before_ns:
                    jobs.remove(str(day))


def _append(jobs: Folder, records: dict[int, JobRecord]) -> int:
    with _open_index(jobs) as (index, _):
        if not index.has_room_for(_slot_count(records)):
            days = set(_days_in(jobs))
            count = sum(slot.day in days for slot in index.all_slots()) + _slot_count(records)
            _replace_index(jobs, (slot for slot in index.all_slots() if slot.day in days), count)
    with _open_index(jobs, os.O_RDWR) as (index, descriptor):
        by_file: dict[tuple[int, int | None], list[tuple[JobRecord, int]]] = defaultdict(list)
        for identity, record in records.items():
            slot = index.get(_job_hash(record.job), identity)
            earlier = _record_at(jobs, slot, []) if slot and slot.owner == record.owner else None
            covered = _days_of(earlier) if earlier else range(0)
            own_days = _days_of(record)
            for day in own_days:
                # Any revision on a day leads a reader to the latest, through the index.
                if day not in covered or day == own_days[-1]:
                    by_file[day, record.owner].append((record, slot.revision + 1 if slot else 1))
        slots: dict[int, Slot] = {}  # Each ends as the record's place on its last day.
        grown = 0
        for day, owner in sorted(by_file, key=lambda file: file[0]):
            added, growth = _append_to_day(jobs, day, owner, by_file[day, owner])
            slots |= {slot.identity: slot for slot in added}
            grown += growth
        # Only now, so that the index never points at a record that a power cut could take.
        with store_errors("write", f"{jobs.path}/{_INDEX}"):
            for slot in slots.values():
                index.put(slot, lambda position, data: os.pwrite(descriptor, data, position))
            os.fdatasync(descriptor)
    return grown


def _append_to_day(
    jobs: Folder, day: int, owner: int | None, records: list[tuple[JobRecord, int]]
) -> tuple[list[Slot], int]:
    """Append records with their revisions to one file, after cutting off any torn end.

    Returns their slots, and the disk space that the file and its folder gained.
    """
    name, slots, folder_size = _file_name(owner), [], jobs.size_of(str(day))
    encoded = [_encode(record, revision) for record, revision in records]
    with jobs.folder(str(day), create=True) as folder:
        folder.require(Space(sum(map(len, encoded)) + DISK_BLOCK_BYTES, 1))
        descriptor = folder.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        with store_errors("write", f"{folder.path}/{name}"), open(descriptor, "ab") as file:
            with layout.reading(folder, name, MAGIC) as reader:
                end = reader.sound_end()
            file.truncate(end)
            position = end or file.write(blocks.preamble(MAGIC))
            for (record, revision), data in zip(records, encoded, strict=True):
                slots.append(own := _slot_of(record, revision, day, position))
                slots += _slots_of_other_names(record, own)
                position += file.write(data)
            file.flush()
            os.fdatasync(descriptor)
        folder.sync()
    return slots, disk_growth(end, position) + disk_growth(folder_size, jobs.size_of(str(day)))


@contextlib.contextmanager
def _open_index(jobs: Folder, flags: int = os.O_RDONLY) -> Iterator[tuple[JobIndex, int]]:
    if not jobs.has(_INDEX):
        raise DamagedIndex
    path, descriptor = f"{jobs.path}/{_INDEX}", jobs.open(_INDEX, flags)

    def read(start: int, length: int) -> bytes:
        return os.pread(descriptor, length, start)

    with store_errors("read", path):
        try:
            yield JobIndex(read, os.fstat(descriptor).st_size, path), descriptor
        finally:
            os.close(descriptor)


def _replace_index(jobs: Folder, slots: Iterable[Slot], count: int) -> None:
    jobs.remove_temporary_files()
    jobs.replace(_INDEX, [job_index.encode(slots, count)])


def _latest_slots(jobs: Folder) -> Collection[Slot]:
    """Return what the index should hold, by reading every record."""
    latest: dict[int, Slot] = {}
    for own, record in _scan(jobs, _days_in(jobs), (), []):
        for slot in (own, *_slots_of_other_names(record, own)):
            if slot.identity not in latest or _is_later(slot, latest[slot.identity]):
                latest[slot.identity] = slot
    return latest.values()


def _is_later(slot: Slot, other: Slot) -> bool:
    return (slot.revision, slot.day, slot.position) > (other.revision, other.day, other.position)


def _scan(
    jobs: Folder,
    days: list[int],
    owners: Collection[int | None],
    problems: list[str],
    *,
    with_superseded: bool = False,
) -> Iterator[tuple[Slot, JobRecord]]:
    for day in days:
        with _noting_errors(jobs, day, problems), jobs.folder(str(day)) as folder:
            for match in filter(None, map(_FILE_NAME.fullmatch, folder.names())):
                owner = int(match[1]) if match[1] else None
                if owners and owner not in owners:
                    continue
                with (
                    _noting_errors(jobs, day, problems),
                    layout.reading(folder, match[0], MAGIC) as reader,
                ):
                    for header, record in _records_in(reader, owner, with_superseded):
                        yield _slot_of(record, _revision_of(header), day, header.position), record
                    problems += [f"{reader.name}: {damage}" for damage in reader.damage]


def _records_in(
    reader: Reader, owner: int | None, with_superseded: bool
) -> Iterator[tuple[Header, JobRecord]]:
    """Yield a file's records, latest first. The headers tell most of the superseded ones."""
    seen = set()
    for header in reversed(list(reader.headers())):
        tag = header.sequence >> _REVISION_BITS
        is_superseded = tag and (tag, header.start_ns) in seen and not with_superseded
        if not is_superseded and (record := _decode(reader, header, owner)):
            seen.add((tag, header.start_ns))
            yield header, record


def _revision_of(header: Header) -> int:
    return header.sequence & ((1 << _REVISION_BITS) - 1)


def _record_at(jobs: Folder, slot: Slot, problems: list[str]) -> JobRecord | None:
    with (
        _noting_errors(jobs, slot.day, problems),
        jobs.folder(str(slot.day)) as folder,
        layout.reading(folder, _file_name(slot.owner), MAGIC) as reader,
    ):
        header = next(reader.headers(slot.position), None)
        if header and (header.position, _revision_of(header)) == (slot.position, slot.revision):
            record = _decode(reader, header, slot.owner)
            if record and slot.identity in _identities(record):
                return record
        problems.append(f"{reader.name}: the job record at byte {slot.position} is damaged")
    return None


@contextlib.contextmanager
def _noting_errors(jobs: Folder, day: int, problems: list[str]) -> Iterator[None]:
    """Make a problem of a file that cannot be read, unless its day has expired."""
    try:
        yield
    except NewerFormat:
        raise
    except StoreError as error:
        if jobs.has(str(day)):
            problems.append(error.message)


def _encode(record: JobRecord, revision: int) -> bytes:
    duration_ns = max(record.end_ns - record.start_ns, 0)
    content = record.encode()
    sequence = _identity(record) >> _REVISION_BITS << _REVISION_BITS | revision
    return blocks.encode_block(_RECORD_BLOCK, sequence, content, record.start_ns, duration_ns)


def _decode(reader: Reader, header: Header, owner: int | None) -> JobRecord | None:
    if header.kind != _RECORD_BLOCK or not (block := reader.block(header)):
        return None
    try:
        # The spare bytes are for old writers, and an archive could claim them once a file.
        record = JobRecord.decode(block._replace(budget=ExpansionBudget(0)).content())
        if record.owner != owner or _revision_of(header) >= 2**31:
            raise ValueError("it does not belong there")
    except ValueError as error:
        reader.damage.append(f"the job record at byte {header.position} is unreadable: {error}")
        return None
    return record


def _last_of_each(records: Iterable[JobRecord]) -> dict[int, JobRecord]:
    """Return the last record of each identity. Raises ValueError for one that readers refuse."""
    return {_identity(record): JobRecord.decode(record.encode()) for record in records}


def _slot_of(record: JobRecord, revision: int, day: int, position: int) -> Slot:
    return Slot(_job_hash(record.job), _identity(record), revision, day, record.owner, position)


def _job_hash(job: str | None) -> int:
    return int(sha256_hex([msgpack.packb(job)])[:8], 16)


def _slots_of_other_names(record: JobRecord, own: Slot) -> list[Slot]:
    return [
        own._replace(job_hash=_job_hash(name), identity=_identity(record, name))
        for name in record.other_names
    ]


def _slot_count(records: dict[int, JobRecord]) -> int:
    return sum(1 + len(record.other_names) for record in records.values())


def _identities(record: JobRecord) -> Iterator[int]:
    yield _identity(record)
    yield from (_identity(record, name) for name in record.other_names)


def _identity(record: JobRecord, other_name: str | None = None) -> int:
    parts = [record.job, record.cluster, record.host, *filter(None, (record.serial, other_name))]
    return int(sha256_hex([msgpack.packb(parts)])[:16], 16)


def _days_of(record: JobRecord) -> range:
    first, last = sorted((record.start_ns // _DAY_NS, record.end_ns // _DAY_NS))
    return range(max(first, last + 1 - _MAX_DAYS), last + 1)


def _days_in(jobs: Folder) -> list[int]:
    return sorted(map(int, filter(_DAY_NAME.fullmatch, jobs.names())))


def _file_name(owner: int | None) -> str:
    return layout.owner_folder(owner) + SUFFIX


def _in_order(records: Iterable[JobRecord]) -> list[JobRecord]:
    return sorted(records, key=lambda r: (r.start_ns, r.job or "", r.cluster or "", r.host))
