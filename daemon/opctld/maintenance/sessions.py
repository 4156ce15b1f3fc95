"""The sessions that age and expire: `current`, and the saved ones that the bounds cover."""

import time
from functools import partial

from opcore.errors import StoreError
from opcore.store import blocks, journal, layout
from opcore.store.entries import Tombstone
from opcore.store.folder import Folder
from opctld.flush import recovery
from opctld.flush.appends import Appends
from opctld.flush.writer import SessionWriter


class LiveSession:
    """The session `current`, whose journal belongs to the writer."""

    name = layout.CURRENT

    def __init__(self, writer: SessionWriter) -> None:
        self._writer = writer

    def settle(self) -> int:
        """See that no file ends in an unfinished flush, and return the number of the last."""
        return self._writer.settle()

    def commit_tombstones(self, tombstones: list[Tombstone]) -> None:
        for tombstone in tombstones:
            self._writer.note(tombstone)
        self._writer.commit()

    def adopt_journal(self, session: Folder) -> None:
        self._writer.adopt_journal(session)


class SavedSession:
    """A saved session, with the methods of a LiveSession."""

    def __init__(self, root: Folder, name: str) -> None:
        self._root, self.name = root, name
        self._sequence: int | None = None

    def settle(self) -> int:
        """Recover the session once, since it may have been saved just as a crash left it."""
        if self._sequence is None:
            with layout.open_session(self._root, self.name) as session:
                found = recovery.read_journal_end(session)
                sequence = recovery.recover(session, found.committed)
                if found.length < session.size_of(journal.FILE_NAME):
                    recovery.truncate(session, journal.FILE_NAME, found.length)
            self._sequence = sequence
        return self._sequence

    def commit_tombstones(self, tombstones: list[Tombstone]) -> None:
        sequence = self.settle()
        # Not the cutoff, since readers take the last entry's for the end of the session.
        entries = (tombstone.replace(time_ns=time.time_ns()) for tombstone in tombstones)
        data = b"".join(journal.encode_entry(entry, sequence) for entry in entries)
        start = partial(blocks.preamble, journal.MAGIC)
        try:
            with layout.open_session(self._root, self.name) as session, Appends(session, []) as to:
                to.add(session, ".", journal.FILE_NAME, journal.MAGIC, start, data)
        except StoreError:
            self._sequence = None  # The journal may end in half an entry.
            raise

    def adopt_journal(self, session: Folder) -> None:
        """Do nothing, since no writer has to learn of the new file."""


Session = LiveSession | SavedSession
