"""The part of the store that belongs to one user, who cannot open it for themselves.

It reads as any reader does, with no lock, so flushes and maintenance go on. One thread uses it.
"""

import contextlib
import os
from typing import Any

import zstandard

from opcore import protocol
from opcore.errors import AccessDenied, SessionGone, StoreError
from opcore.store import blocks, job_query, journal, kept, layout, owned, samplefile, user_view
from opcore.store.extent import read_extent
from opcore.store.folder import Folder
from opcore.store.job_query import JobQuery

_MAX_OPEN_SESSIONS = 256
_FILES_A_PAGE = 2000
_MAX_PACKED_BYTES = protocol.MAX_REPLY_BYTES - 1024


class UserView:
    """Reads the store on behalf of any user, and returns only what is theirs.

    A reader names a session by a `handle`, which still refers to it after `save` has renamed it.
    """

    def __init__(self, root: Folder) -> None:
        self._root = root
        # The most recently asked for come last.
        self._sessions: dict[str, Folder] = {}
        self._current_handle: str | None = None

    def sessions(self, uid: int) -> list[str]:
        """Return `current` and the sessions with this user's samples. Other names may be secret."""
        return [name for name in layout.session_names(self._root) if self._is_visible(name, uid)]

    def open_session(self, uid: int, name: str) -> str:
        """Return the session's handle, which is the same for every reader."""
        if name not in layout.session_names(self._root) or not self._is_visible(name, uid):
            raise _gone()
        opened = layout.open_session(self._root, name)
        # An open folder keeps its inode, so no other session can have that number.
        identity = os.fstat(opened.descriptor)
        handle = os.urandom(8).hex()
        for known, folder in self._sessions.items():
            with contextlib.suppress(OSError):
                if os.path.samestat(identity, os.fstat(folder.descriptor)):
                    handle = known
        if earlier := self._sessions.pop(handle, None):
            earlier.close()
        self._sessions[handle] = opened
        if name == layout.CURRENT:
            self._current_handle = handle
        if len(self._sessions) > _MAX_OPEN_SESSIONS:
            # Readers take a new handle for `current` as the sign of a `save` or a `reset`.
            oldest = next(known for known in self._sessions if known != self._current_handle)
            self._sessions.pop(oldest).close()
        return handle

    def journal(self, uid: int, handle: str) -> bytes:
        """Return the user's view of the journal, in the journal's format, compressed with zstd."""
        view = user_view.journal_of(layout.read_journal(self._session(handle)), uid)
        entries = (journal.encode_entry(entry, view.committed) for entry in view.entries)
        data = zstandard.compress(blocks.preamble(journal.MAGIC) + b"".join(entries))
        if len(data) > _MAX_PACKED_BYTES:
            raise AccessDenied(
                "the session's journal is too long to send",
                hint="ask an administrator to set --retention, or to run `opctl save`",
            )
        return data

    def job_records(
        self, uid: int, handle: str, jobs: list[str], since_ns: int | None, until_ns: int | None
    ) -> bytes:
        """Return the user's records of these jobs, or else of that time, as a packed JobAnswer."""
        query = JobQuery(jobs, since_ns, until_ns, [uid])
        data = job_query.ask(self._session(handle), query).seen_by(uid, query).pack()
        if len(data) > _MAX_PACKED_BYTES:
            raise AccessDenied("you have too many jobs to send", hint="select some with --since")
        return data

    def files(self, uid: int, handle: str, after: str) -> dict[str, Any]:
        """Return a page of the user's sample files with their sizes, and the session's extent."""
        session = self._session(handle)
        extent = read_extent(session)
        if not session.has(layout.owner_folder(uid)):
            return {"files": [], "more": False, "extent": extent}
        with session.folder(layout.owner_folder(uid)) as folder:
            names = [name for name in folder.names() if name > after and is_sample_file(name)]
            page = [(name, folder.size_of(name)) for name in names[:_FILES_A_PAGE]]
        return {"files": page, "more": len(names) > len(page), "extent": extent}

    def open_file(self, uid: int, handle: str, name: str) -> int | None:
        """Open a sample file read-only. Return None if it has expired or its flush was undone."""
        session = self._session(handle)
        if not session.has(layout.owner_folder(uid)):
            return None
        with session.folder(layout.owner_folder(uid)) as folder:
            try:
                return folder.open(name, os.O_RDONLY)
            except StoreError:
                if folder.has(name):
                    raise
        return None

    def open_symbols(self, uid: int, handle: str, name: str, position: int, digest: str) -> int:
        """Open a kept symbol table, if the block at `position` in the user's file refers to it.

        Knowing a digest is not enough, or anyone could ask whether a certain program has been run.
        """
        session = self._session(handle)
        if session.has(layout.owner_folder(uid)):
            with session.folder(layout.owner_folder(uid)) as folder:
                if folder.has(name) and digest in _referenced_symbols(folder, name, position):
                    with self._root.folder(layout.IMAGES) as images:
                        return images.open(digest + kept.SUFFIX, os.O_RDONLY)
        raise AccessDenied("your samples do not need these symbols", hint="run the command again")

    def _is_visible(self, name: str, uid: int) -> bool:
        if name == layout.CURRENT:
            return True
        with contextlib.suppress(StoreError), layout.open_session(self._root, name) as session:
            return session.has(layout.owner_folder(uid))
        return False

    def _session(self, handle: str) -> Folder:
        session = self._sessions.get(handle)
        if session is None or session.is_removed() or self._is_being_removed(session):
            raise _gone()
        return session

    def _is_being_removed(self, session: Folder) -> bool:
        with (
            contextlib.suppress(StoreError, OSError),
            layout.open_session(self._root, owned.DISCARDED) as discarded,
        ):
            return os.path.sameopenfile(session.descriptor, discarded.descriptor)
        return False


def _gone() -> SessionGone:
    return SessionGone(
        "the session was reset or removed, or the daemon restarted, while it was being read",
        hint="run the command again",
    )


def is_sample_file(name: object) -> bool:
    return (
        isinstance(name, str)
        and name.endswith(samplefile.SUFFIX)
        and name.isascii()
        and len(name) < 256
        and not name.startswith(".")
        and not {"/", "\0"} & set(name)
    )


def _referenced_symbols(folder: Folder, name: str, position: int) -> set[str | None]:
    # Walk the headers to get there: a name that the user chose could be made to look like a block.
    with layout.reading(folder, name) as reader:
        header = next((h for h in reader.headers() if h.position >= position), None)
        if header is None or header.position != position:
            return set()
        return {image.symbols for image in samplefile.images_at(reader, header)}
