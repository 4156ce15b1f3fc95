"""Removes the half flush that a crash may have left, so that the next one can take its number."""

import logging
import os

from opcore.store import blocks, journal, layout, samplefile
from opcore.store.folder import Folder, release, store_errors
from opcore.store.journal import Journal

log = logging.getLogger(__name__)

# Several times the largest entry.
_JOURNAL_END_BYTES = 512 * 1024


def read_journal_end(session: Folder) -> Journal:
    """Return the journal without its older entries, which after months would not fit in memory."""
    if not session.has(journal.FILE_NAME):
        return layout.read_journal(session)
    path = f"{session.path}/{journal.FILE_NAME}"
    descriptor = session.open(journal.FILE_NAME, os.O_RDONLY)
    with store_errors("read", path), open(descriptor, "rb") as file:
        preamble = file.read(blocks.PREAMBLE_SIZE)
        skipped = max(os.fstat(descriptor).st_size - len(preamble) - _JOURNAL_END_BYTES, 0)
        file.seek(skipped, os.SEEK_CUR)
        end = Journal.parse(preamble + file.read(), path)
    end.length += skipped
    return end


def recover(session: Folder, committed: int) -> int:
    """Truncate the files' unfinished work, and return the number of the last flush that counts."""
    # Where each file would end without a torn tail, and without the flush after `committed`.
    ends: dict[tuple[int | None, str], tuple[int, int, int]] = {}
    newest = compacted = 0
    for owner, folder, name in layout.sample_files(session):
        with layout.reading(folder, name) as reader:
            unfinished_at = None
            for header in reader.headers():
                newest = max(newest, header.sequence)
                if header.kind == samplefile.SUMMARY_BLOCK:
                    compacted = max(compacted, header.sequence)
                if unfinished_at is None and header.sequence > committed:
                    unfinished_at = header.position
        sound_end = reader.size if reader.torn_at is None else reader.torn_at
        ends[owner, name] = reader.size, sound_end, unfinished_at or sound_end

    # A crash leaves one unfinished flush at most, and compaction touches none. Anything else
    # means that the journal lost its end.
    trusts_journal = compacted <= committed != journal.EVERYTHING and newest <= committed + 1
    if newest and not trusts_journal:
        log.warning("%s: the journal is incomplete; all sound samples are kept", session.path)
    for (owner, name), (size, sound_end, committed_end) in ends.items():
        end = committed_end if trusts_journal else sound_end
        if end < size or end <= blocks.PREAMBLE_SIZE:
            with session.folder(layout.owner_folder(owner)) as folder:
                truncate(folder, name, end)
    return committed if trusts_journal else newest


def truncate_torn_end(folder: Folder, name: str) -> bool:
    """Truncate a file that ends inside a block, and return whether it did."""
    with layout.reading(folder, name) as reader:
        end = reader.sound_end()
    if blocks.PREAMBLE_SIZE < end == reader.size:
        return False
    log.warning("%s was cut short; its sound blocks are kept", reader.name)
    truncate(folder, name, end)
    return True


def truncate(folder: Folder, name: str, size: int) -> None:
    """Truncate a file and sync it. One that is left with no block is removed."""
    if size <= blocks.PREAMBLE_SIZE:
        folder.remove(name)
        folder.sync()
    elif folder.has(name):
        path, descriptor = f"{folder.path}/{name}", folder.open(name, os.O_WRONLY)
        try:
            with store_errors("truncate", path):
                os.ftruncate(descriptor, size)
                os.fsync(descriptor)
        finally:
            release(descriptor, path)
