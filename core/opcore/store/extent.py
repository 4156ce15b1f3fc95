"""When and where a session was recorded, from the two ends of its journal alone."""

import abc
import contextlib
from typing import NamedTuple

from opcore.errors import StoreError
from opcore.store import blocks, journal, layout
from opcore.store.entries import Import, On
from opcore.store.folder import Folder
from opcore.store.job_query import JobAnswer, JobQuery
from opcore.units import SECOND_NS

_TAIL_BYTES = 4096
# The longest time slice, and more than a clock that was set to the wrong zone is stepped by.
_MARGIN_NS = 86400 * SECOND_NS


class Extent(NamedTuple):
    """The host and start of a journal's first span, and the time of its last entry."""

    host: str
    start_ns: int
    end_ns: int
    is_import: bool

    def may_overlap(self, since_ns: int | None, until_ns: int | None) -> bool:
        """Return whether the session may hold samples of that time."""
        if self.end_ns < self.start_ns:  # The clock was stepped back, so the ends bound nothing.
            return True
        return (since_ns is None or since_ns < self.end_ns + _MARGIN_NS) and (
            until_ns is None or until_ns > self.start_ns - _MARGIN_NS
        )


class RemoteSession(Folder, abc.ABC):
    """A session that a daemon holds open for the reader, and knows by `handle`."""

    handle: str

    @abc.abstractmethod
    def extent(self) -> Extent | None:
        """Ask the daemon for the session's extent."""

    @abc.abstractmethod
    def job_records(self, query: JobQuery) -> JobAnswer:
        """Ask the daemon for the caller's own job records."""


def read_extent(part: Folder) -> Extent | None:
    """Return the extent of one writer's journal, or None if only reading it whole can tell."""
    if isinstance(part, RemoteSession):
        return part.extent()
    with (
        contextlib.suppress(StoreError, ValueError),
        layout.reading(part, journal.FILE_NAME) as reader,
    ):
        is_import = False
        for header in reader.headers():
            block = reader.block(header)
            if block is None or reader.damage:
                break
            entry = journal.decode_entry(block)
            is_import |= isinstance(entry, Import)
            if isinstance(entry, On):
                end_ns = _last_time_ns(reader, header.position)
                if end_ns is None:
                    break
                return Extent(entry.host, entry.time_ns, end_ns, is_import)
    return None


def _last_time_ns(reader: blocks.Reader, first: int) -> int | None:
    # The tail begins inside a block. A reader takes that for damage, and goes to the next header.
    tail = reader.read(max(reader.size - _TAIL_BYTES, first), _TAIL_BYTES)
    data = blocks.preamble(journal.MAGIC) + tail
    headers = list(blocks.Reader.of_bytes(data, journal.MAGIC, reader.name).headers())
    return headers[-1].start_ns if headers else None
