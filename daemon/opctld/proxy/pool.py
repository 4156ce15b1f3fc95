"""Has proxies open and copy the files that FUSE shows to one user alone.

The kernel's `fuse_allow_current_process` admits only processes whose IDs are all the mounter's or,
with `allow_other`, those in the mount's user namespace. A descriptor from such a process would be
of no use: `fstat` is refused in the same way, and `fuse_get_req` fails a read by an unmapped uid.
"""

import contextlib
import errno
import itertools
import os
import re
import socket
import threading
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import msgpack

from opcore.proc import Credentials
from opcore.syscalls import memfd_create
from opctld.proxy.limits import MAX_MESSAGE_BYTES, MAX_SECONDS
from opctld.proxy.operations import Ranges
from opctld.spawning.spawner import SPAWNER, Spawned

_MAX_IDLE_PROXIES = 16
# A process's root, or a folder that the daemon has pinned.
_START = re.compile(rb"/proc/(\d+/root|self/fd/\d+)(?=/)")


class _Process(NamedTuple):
    number: int
    connection: socket.socket


class Proxy:
    """Works on files with some credentials, in a user namespace. Any call raises OSError."""

    def __init__(self, credentials: Credentials, namespace: int | None) -> None:
        """It takes over the descriptor of the namespace, which is None for the daemon's own."""
        self.credentials, self.namespace = credentials, namespace
        self.key = credentials, namespace and os.fstat(namespace).st_ino
        if namespace is not None:
            weakref.finalize(self, os.close, namespace)

    def pin(self, path: bytes, follow: bool) -> int:
        _, opened = self._ask_about("pin", path, follow)
        if not opened:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        os.set_inheritable(opened[0], False)
        return opened[0]

    def readlink(self, path: bytes) -> bytes:
        return bytes(self._ask_about("readlink", path)[0])

    def lstat(self, path: bytes) -> os.stat_result:
        return self._status(*self._ask_about("lstat", path)[0])

    def fstat(self, pinned: int) -> os.stat_result:
        return self._status(*PROXIES.ask(self, ["fstat"], pinned)[0])

    @contextlib.contextmanager
    def copy(self, pinned: int, ranges: Ranges) -> Iterator[int]:
        """Yield a sparse memory file with those parts of the file, which are gone afterwards."""
        with open(memfd_create("copy"), "r+b", buffering=0) as copy:
            try:
                mtime_ns, _ = PROXIES.ask(self, ["copy", ranges], pinned, copy.fileno())
                os.utime(copy.fileno(), ns=(0, mtime_ns))
                copy.seek(0)
                yield copy.fileno()
            finally:
                copy.truncate(0)  # A proxy that hangs still has it open.

    def _ask_about(self, name: str, path: bytes, *arguments: object) -> tuple[Any, list[int]]:
        """Open the path's start for it. It lacks the capabilities to look into a process."""
        root = match[0] if (match := _START.match(path)) else b"/"
        start = os.open(root, os.O_PATH)
        try:
            rest = path.removeprefix(root).lstrip(b"/") or b"."
            return PROXIES.ask(self, [name, rest, *arguments], start)
        finally:
            os.close(start)

    def _status(self, fields: list[int], mtime_ns: int, ctime_ns: int) -> os.stat_result:
        """Call the file the user's, whichever owner their server claims for it."""
        fields[4:6] = self.credentials[:2]
        return os.stat_result(fields, {"st_mtime_ns": mtime_ns, "st_ctime_ns": ctime_ns})


class Proxies:
    """The proxies' processes. Each serves one request at a time, so a hang holds up no other."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: Spawned | None = None
        self._numbers = itertools.count()
        self._cpu_seconds = 0.0
        self._idle: dict[Hashable, _Process] = {}

    def ask(self, proxy: Proxy, request: list[Any], *descriptors: int) -> tuple[Any, list[int]]:
        # A proxy or its server may exit for idleness just as it is asked, so others get a try.
        for _ in range(3):
            process, message = self._take(proxy), b""
            try:
                with contextlib.suppress(ConnectionError):
                    socket.send_fds(process.connection, [msgpack.packb(request)], descriptors)
                    message, opened, _, _ = socket.recv_fds(process.connection, 8192, 1)
            finally:
                if not message:
                    self._dismiss(process)
            if message:
                self._put_back(proxy, process)
                reply = msgpack.unpackb(message)
                self._cpu_seconds += reply["cpu_seconds"]
                if number := reply.get("errno"):
                    raise OSError(number, os.strerror(number))
                return reply["result"], opened
        raise PermissionError(errno.EACCES, "no proxy could take the process's identity")

    def cpu_seconds(self) -> float:
        """Return the proxies' CPU time, until their server is reaped and `getrusage` has it."""
        server = self._server
        return self._cpu_seconds if server and server.process.returncode is None else 0

    def reap(self) -> None:
        if server := self._server:
            server.process.poll()

    def _take(self, proxy: Proxy) -> _Process:
        with self._lock:
            if process := self._idle.pop(proxy.key, None):
                return process
            number = next(self._numbers)
            message = msgpack.packb({"start": number, "credentials": proxy.credentials})
            if len(message) > MAX_MESSAGE_BYTES:
                raise PermissionError(errno.EACCES, "the process has too many groups")
            if not self._server or self._server.process.poll() is not None:
                self._cpu_seconds = 0
                self._server = SPAWNER.spawn("opctld.proxy.worker")
            ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with theirs, contextlib.suppress(ConnectionError):
                given = [theirs.fileno(), *filter(None, [proxy.namespace])]
                socket.send_fds(self._server.connection, [message], given)
        ours.settimeout(MAX_SECONDS)
        return _Process(number, ours)

    def _put_back(self, proxy: Proxy, process: _Process) -> None:
        with self._lock:
            surplus = self._idle.pop(proxy.key, None)
            self._idle[proxy.key] = process
            if len(self._idle) > _MAX_IDLE_PROXIES:
                surplus = self._idle.pop(next(iter(self._idle)))
        if surplus:
            self._dismiss(surplus)

    def _dismiss(self, process: _Process) -> None:
        """Have it killed, since its user may have stopped it."""
        process.connection.close()
        with self._lock, contextlib.suppress(ConnectionError):
            if self._server:
                self._server.connection.send(msgpack.packb({"end": process.number}))


PROXIES = Proxies()
