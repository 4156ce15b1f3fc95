"""Asks a daemon for the caller's own part of its store.

docs/reference/protocol.md has the commands.
"""

import contextlib
import functools
import itertools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import zstandard

from opcore.connection import Connection
from opcore.errors import AccessDenied, DaemonEnded, OpctlError, SessionGone, StoreError, Withheld
from opcore.store import blocks, samplefile
from opcore.store.extent import Extent
from opcore.store.folder import store_errors
from opcore.store.job_query import JobAnswer, JobQuery

# A user who has asked for much lately is made to wait.
_TIMEOUT_SECONDS = 120
_AFTER_ALL_FILES = "~"


class _Reference(NamedTuple):
    """A block of the user's own that names a kept symbol table, and so entitles them to it."""

    handle: str
    file: str
    position: int


def descriptor_client_for(session_dir: str) -> "DescriptorClient":
    """Return this process's one client, since the daemon limits how often a user connects."""
    return _client_of_process(session_dir, os.getpid(), os.geteuid())


@functools.cache
def _client_of_process(session_dir: str, _pid: int, _uid: int) -> "DescriptorClient":
    return DescriptorClient(session_dir)


class DescriptorClient:
    """A connection over which the daemon passes descriptors of the user's own files."""

    def __init__(self, session_dir: str) -> None:
        self._session_dir = session_dir
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._references: dict[str, _Reference] = {}
        self._opened: dict[tuple[str, str], None] = {}  # Each handle and file, in order.
        self._binaries: set[str | None] = set()
        self._search: Iterator[None] | None = None

    def connect(self) -> Connection:
        """Return the connection, opening it if need be. Raises DaemonUnavailable."""
        with self._lock:
            if self._connection and not self._connection.is_open():
                self._disconnect()
            if self._connection is None:
                deadline = time.monotonic() + _TIMEOUT_SECONDS
                self._connection = Connection.to_daemon(self._session_dir, deadline)
            return self._connection

    def sessions(self) -> list[str]:
        return list(self._call("sessions")["sessions"])

    def open_session(self, name: str) -> str:
        return str(self._call("session", name=name)["handle"])

    def journal(self, handle: str) -> bytes:
        # The protocol takes all binary for file names, and this undoes that.
        return zstandard.decompress(os.fsencode(self._call("journal", handle=handle)["journal"]))

    def files(self, handle: str) -> dict[str, int]:
        """Return the size of each sample file, in the order of their names."""
        sizes: dict[str, int] = {}
        while True:
            page = self._call("files", handle=handle, after=next(reversed(sizes), ""))
            sizes.update(page["files"])
            if not page["more"]:
                return sizes

    def extent(self, handle: str) -> Extent | None:
        """Return the session's extent, which comes with each page of files: here an empty one."""
        fields = self._call("files", handle=handle, after=_AFTER_ALL_FILES).get("extent")
        return Extent(*fields) if fields else None

    def job_records(self, handle: str, query: JobQuery) -> JobAnswer:
        span = {"since_ns": query.since_ns, "until_ns": query.until_ns}
        packed = self._call("jobs", None, handle=handle, jobs=list(query.jobs), **span)["jobs"]
        return JobAnswer.unpack(os.fsencode(packed))

    def open_files(self, handle: str, names: list[str]) -> dict[str, int]:
        """Return a descriptor of each of these files that is still there."""
        descriptors: list[int] = []
        found = self._call("open", descriptors, handle=handle, files=names)["files"]
        opened = dict(zip(found, descriptors, strict=True))
        for name, descriptor in opened.items():
            self._opened[handle, name] = None
            self._note_references(handle, name, descriptor, in_stacks=False)
        return opened

    def open_symbols(self, digest: str) -> int:
        with self._lock:
            try:
                return self._claim(digest)
            except Withheld:
                raise
            except (AccessDenied, SessionGone, StoreError):
                # Compaction has moved the block, or it was written after the last search.
                self._references.pop(digest, None)
                self._search = None
            try:
                return self._claim(digest)
            except (AccessDenied, SessionGone) as error:
                raise StoreError(error.message, error.hint) from None

    def _claim(self, digest: str) -> int:
        # An image that only called others has no file of its own, so look through the stacks.
        while digest not in self._references:
            if digest in self._binaries:
                raise Withheld(
                    "only administrators may read the binaries that the daemon keeps",
                    hint="give your own copy with --image-path",
                )
            self._search = self._search or self._search_stacks()
            if next(self._search, False) is False:
                raise StoreError(f"none of your samples needs the kept file {digest} any more")
        descriptors: list[int] = []
        self._call("symbols", descriptors, digest=digest, **self._references[digest]._asdict())
        return descriptors[0]

    def _search_stacks(self) -> Iterator[None]:
        """Note the references in every file's stacks, first in those that have been read.

        It yields after each, with none open.
        """
        for handle, name in itertools.chain(list(self._opened), self._all_files()):
            with contextlib.suppress(SessionGone):  # It was read earlier, by this process.
                for descriptor in self.open_files(handle, [name]).values():
                    try:
                        self._note_references(handle, name, descriptor, in_stacks=True)
                    finally:
                        os.close(descriptor)
            yield

    def _all_files(self) -> Iterator[tuple[str, str]]:
        for session in sorted(self.sessions(), key=lambda name: name != "current"):
            handle = self.open_session(session)
            yield from ((handle, name) for name in self.files(handle))

    def _note_references(self, handle: str, name: str, descriptor: int, *, in_stacks: bool) -> None:
        def read(start: int, length: int) -> bytes:
            return os.pread(descriptor, length, start)

        try:
            with store_errors("read", name):
                reader = blocks.Reader(read, os.fstat(descriptor).st_size, samplefile.MAGIC, name)
                for header in reader.headers():
                    for image in samplefile.images_at(reader, header):
                        self._binaries.add(image.binary)
                        if image.symbols:
                            self._references[image.symbols] = _Reference(
                                handle, name, header.position
                            )
                    if not in_stacks:
                        break
        except StoreError:
            pass  # Whoever reads its samples reports that.

    def _call(self, command: str, descriptors: list[int] | None = None, **arguments: object) -> Any:
        request = {"command": command, **arguments}
        with self._lock:
            try:
                deadline = time.monotonic() + _TIMEOUT_SECONDS
                return self.connect().call(request, deadline, descriptors)
            except (AccessDenied, SessionGone, StoreError):
                raise  # A whole reply, after which the connection is as good as before.
            except BaseException as error:
                self._disconnect()
                for descriptor in descriptors or ():
                    os.close(descriptor)
                if isinstance(error, DaemonEnded):
                    hint = "run the command again once `opctl status` answers"
                    raise OpctlError("the daemon ended while it was being read", hint) from None
                raise

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
