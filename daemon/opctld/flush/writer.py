"""Appends flushes to the session `current`, each whole or not at all."""

import contextlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice

from opcore import VERSION
from opcore.errors import StoreError
from opcore.model.histogram import Histogram
from opcore.model.images import Image, ImageKind
from opcore.model.keys import JitNamesByOwner, Key
from opcore.model.series import Counts
from opcore.store import blocks, journal, layout, samplefile
from opcore.store.entries import Entry, Flush, Off, On, Open, Tombstone
from opcore.store.folder import Folder, disk_growth, store_errors
from opcore.store.merging import Merger
from opcore.text import printable
from opctld.flush import recovery
from opctld.flush.appends import Appends, FileEnd, Undo
from opctld.flush.job_records import JobRecords
from opctld.wallclock import WALL_CLOCK

_Blocks = dict[int | None, dict[Image, bytes]]
# How many file ends are remembered beyond those of the last few flushes. Any other file is read
# before it is appended to.
_SPARE_ENDS = 1024


class SessionWriter:
    """Writes flushes. It syncs the sample blocks, then the journal entry that commits them.

    A recording gives `open_part`, which opens the folder that it writes in place of `current`.
    """

    def __init__(self, root: Folder, open_part: Callable[[], Folder] | None = None) -> None:
        self.root = root
        self._open_folder = open_part or partial(
            layout.open_session, root, layout.CURRENT, create=True
        )
        self.job_records = JobRecords(is_private=open_part is not None)
        self._sequence = 0
        self._journal_end: FileEnd | None = None  # Another inode means another session.
        self._ends: dict[tuple[str, str], FileEnd] = {}  # of sample files, by folder and name
        self._busiest = 0  # the most files in a recent flush
        self._taken_over: tuple[str | None, int] | None = None  # the last host, and its last flush
        self._unwritten: list[Entry] = []
        self._span: On | None = None
        self._written_at_ns = self._step_noted_at_ns = 0
        self._undo: Undo = []
        # For maintenance: how often the session has changed under it, and how much the store grew.
        self.generation = 0
        self._written_bytes = 0

    @property
    def written_bytes(self) -> int:
        return self._written_bytes + self.job_records.written_bytes

    def note(self, entry: Entry) -> None:
        """Date a journal entry, and queue it for the next commit."""
        self.note_clock_steps()
        self._unwritten.append(entry.replace(time_ns=time.time_ns()))

    def note_clock_steps(self) -> None:
        """End the span by the old clock and begin one by the new, so each covers its samples."""
        for step in WALL_CLOCK.steps_since(self._step_noted_at_ns):
            self._step_noted_at_ns = step.before_ns
            if (span := _span_after(self._span, self._unwritten)) is not None:
                self._unwritten += [
                    Off(time_ns=step.before_ns + step.old_offset_ns),
                    span.replace(time_ns=step.after_ns + step.new_offset_ns),
                ]

    def commit(
        self,
        counts: Counts | None = None,
        counters: dict[str, int] | None = None,
        names: JitNamesByOwner | None = None,
    ) -> None:
        """Write the queued entries, and a flush if there are counters. Raises StoreError."""
        self.note_clock_steps()
        with self._open_folder() as session:
            self._prepare(session)
            sequence, entries = self._sequence, list(self._unwritten)
            try:
                if counters is not None:
                    sequence += 1
                    self.job_records.write(session, counts or {}, self._host(entries))
                    self._write_blocks(
                        session, encode_blocks(counts or {}, names or {}, sequence), sequence
                    )
                # Only the last entry has the new number, so that a torn write commits nothing.
                data = b"".join(map(self._encode_entry, entries))
                if counters is not None:
                    owners = _by_owner(counts or {})
                    flush = Flush(time_ns=time.time_ns(), counters=counters, owners=owners)
                    data += journal.encode_entry(flush, sequence)
                self._append_to_journal(session, data)
            except BaseException:
                with contextlib.suppress(StoreError):
                    self._roll_back(session)
                raise
        self._sequence, self._unwritten, self._written_at_ns = sequence, [], time.time_ns()
        self._span = _span_after(self._span, entries)

    def commit_job_records(self) -> None:
        """Write the job records that are due, without a flush. Raises StoreError."""
        if self.job_records.is_due:
            with self._open_folder() as session:
                self._prepare(session)
                self.job_records.write(session, {}, self._host([]))

    def add_verdict(self, job: str, verdict: str) -> None:
        with self._open_folder() as session:
            self.job_records.add_verdict(session, job, self._host([]), verdict)

    def rename_job(self, job: str, name: str | None) -> None:
        with self._open_folder() as session:
            self.job_records.rename(session, job, self._host([]), name)

    def _host(self, entries: list[Entry]) -> str:
        """Return the host of the open span, or else this one."""
        span = _span_after(self._span, entries)
        return span.host if span else printable(os.uname().nodename)

    def _prepare(self, session: Folder) -> None:
        self._roll_back(session)
        if self._journal_end is None or self._journal_end != _end_of(session):
            self._open(session)

    def forget_session(self) -> None:
        """Forget a session that was renamed or removed, so that nothing is undone in the next."""
        self._undo.clear()
        self._journal_end = None
        self._unwritten = [entry for entry in self._unwritten if not isinstance(entry, Tombstone)]
        self.generation += 1

    def settle(self) -> int:
        """See that no file ends in an unfinished flush, and return the number of the last."""
        if self._undo or self._journal_end is None:
            self.commit()
        return self._sequence

    def adopt_journal(self, session: Folder) -> None:
        """Note that maintenance has replaced the journal, so its new inode is no other session."""
        self._journal_end = _end_of(session)

    def _open(self, session: Folder) -> None:
        found = recovery.read_journal_end(session)
        left, end = self._journal_end, _end_of(session)
        if left and end and left[0] == end[0] and found.committed < self._sequence:
            # It was cut short under us, so the flush after its end is no unfinished one.
            found.committed = journal.EVERYTHING
        self._ends.clear()
        # After a clean end too: a file that was cut short since would swallow what is appended to
        # it, and one of a newer format is better refused now than at a flush.
        self._sequence = recovery.recover(session, found.committed)
        spans = found.spans()
        self._taken_over = spans[-1].on.host if spans else None, self._sequence
        recovery.truncate(session, journal.FILE_NAME, found.length)
        self.job_records.open_session(session, is_new=not layout.owner_names(session))
        entries: list[Entry] = [Open(time_ns=time.time_ns(), version=VERSION)]
        if self._span is not None:  # Sampling goes on from the session before.
            entries.append(self._span.replace(time_ns=self._written_at_ns))
        data = b"".join(journal.encode_entry(entry, self._sequence) for entry in entries)
        self._append_to_journal(session, data)
        self.generation += 1

    def _encode_entry(self, entry: Entry) -> bytes:
        """Encode an entry. A new host notes the last one's flush, as they may share a slice."""
        if isinstance(entry, On) and self._taken_over:
            host, sequence = self._taken_over
            if 0 < sequence == self._sequence and entry.host != host:
                entry = entry.replace(after_flush=sequence)
        return journal.encode_entry(entry, self._sequence)

    def _write_blocks(self, session: Folder, encoded: _Blocks, sequence: int) -> None:
        with Appends(session, self._undo) as appends:
            for owner, images in encoded.items():
                folder_name = layout.owner_folder(owner)
                folder_size = session.size_of(folder_name)
                with session.folder(folder_name, create=True) as folder:
                    for image, data in images.items():
                        name = samplefile.file_name(image)
                        self._check_end(folder, name, self._ends.pop((folder_name, name), None))
                        start = partial(samplefile.encode_start, image, sequence)
                        self._ends[folder_name, name] = appends.add(
                            folder, folder_name, name, samplefile.MAGIC, start, data
                        )
                self._written_bytes += disk_growth(folder_size, session.size_of(folder_name))
        self._written_bytes += appends.written_bytes
        self._busiest = max(sum(map(len, encoded.values())), self._busiest * 7 // 8)
        surplus = len(self._ends) - _SPARE_ENDS - 2 * self._busiest
        for oldest in list(islice(self._ends, max(surplus, 0))):
            del self._ends[oldest]

    def _check_end(self, folder: Folder, name: str, left: FileEnd | None) -> None:
        """Truncate a file that was cut inside a block, which would swallow what is appended."""
        end = _end_of(folder, name)
        if end is not None and end != left:
            was_torn = recovery.truncate_torn_end(folder, name)
            if was_torn or (left and left[0] == end[0] and left[1] > end[1]):
                self.generation += 1  # Maintenance may be copying from it.

    def _append_to_journal(self, session: Folder, data: bytes) -> None:
        start = partial(blocks.preamble, journal.MAGIC)
        with Appends(session, self._undo) as appends:
            end = appends.add(session, ".", journal.FILE_NAME, journal.MAGIC, start, data)
        self._undo.clear()
        self._journal_end = end
        self._written_bytes += appends.written_bytes

    def _roll_back(self, session: Folder) -> None:
        """Undo an unfinished flush: the journal first, so it never commits blocks that are gone."""
        while self._undo:
            folder_name, name, size = self._undo[-1]
            self._ends.pop((folder_name, name), None)
            with session.folder(folder_name, create=True) as folder:
                recovery.truncate(folder, name, size)
            self._undo.pop()


def _span_after(span: On | None, entries: list[Entry]) -> On | None:
    """Return the `on` entry of the span that is open once these entries follow."""
    for entry in entries:
        if isinstance(entry, On | Off):
            span = entry if isinstance(entry, On) else None
    return span


def _by_owner(counts: Counts) -> Counter[str]:
    """Return the samples by owner, so that each user can be told their part of the accounting."""
    stored: Counter[str] = Counter()
    for series_key, histogram in counts.items():
        stored[layout.owner_folder(series_key.owner)] += histogram.samples
    return stored


def encode_blocks(counts: Counts, names: JitNamesByOwner, sequence: int) -> _Blocks:
    """Return what a flush appends to each owner's file of each image."""
    slices: dict[tuple[int | None, Image, int, int], dict[Key, Histogram]] = defaultdict(dict)
    for series_key, histogram in counts.items():
        slices[series_key[:4]][series_key.key] = histogram
    encoded: _Blocks = defaultdict(lambda: defaultdict(bytes))
    for (owner, image, start_ns, duration_ns), series in slices.items():
        merger = Merger()
        for key, histogram in series.items():
            merger.take(key, histogram, {})
        encoded[owner][image] += b"".join(merger.blocks(sequence, start_ns, duration_ns))
    for owner, processes in names.items():
        for (image, process), named in processes.items():
            encoded[owner][image] += samplefile.encode_names(
                sequence, process, named, callers_only=image.kind is not ImageKind.JIT
            )
    return encoded


def _end_of(folder: Folder, name: str = journal.FILE_NAME) -> FileEnd | None:
    try:
        with store_errors("look at", f"{folder.path}/{name}"):
            status = os.stat(name, dir_fd=folder.descriptor, follow_symlinks=False)
    except StoreError:
        return None
    return status.st_ino, status.st_size
