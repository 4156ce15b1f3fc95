"""Reaches a process's files where the daemon's own rights do not.

NFS squashes root, so a thread then takes the process's IDs for the file system. FUSE admits only
its own user, so there a proxy does the work.
"""

import contextlib
import errno
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from opcollect.drain.processes import UNKNOWN_OWNER
from opcollect.perf import syscalls
from opcore.proc import Credentials
from opctld.inspector.limits import OVERFLOW_ID
from opctld.proxy import operations
from opctld.proxy.pool import Proxy
from opctld.resolve.owners import OWNERS

_Result = TypeVar("_Result")

# How many of an owner's identities are tried for a process that has ended.
_MAX_TRIES = 8


class Access:
    """The ways to a process's files, which are tried in turn. Any call can hang or raise OSError.

    Give `as_owner_alone` for a path that the user chose, so that root's rights play no part.
    """

    def __init__(self, pid: int, owner: int, *, as_owner_alone: bool = False) -> None:
        self.pid, self.owner = pid, owner
        self._as_owner_alone = as_owner_alone and os.geteuid() == 0 != owner
        self._proxy: Proxy | None = None  # The one that last succeeded.

    def pin(self, path: bytes, follow: bool) -> int:
        try:
            return self._in_thread(lambda: operations.pin(None, path, follow), path)
        except PermissionError:
            return self._in_proxy(lambda proxy: proxy.pin(path, follow))[0]

    def reopen(self, pinned: int) -> int:
        path = b"/proc/self/fd/%d" % pinned
        return self._in_thread(lambda: operations.reopen(pinned), path)

    def lstat(self, path: bytes) -> os.stat_result:
        try:
            return self._in_thread(lambda: os.lstat(path), path)
        except PermissionError:
            return self._in_proxy(lambda proxy: proxy.lstat(path))[0]

    def readlink(self, path: bytes) -> bytes:
        try:
            return self._in_thread(lambda: os.readlink(path), path)
        except PermissionError:
            return self._in_proxy(lambda proxy: proxy.readlink(path))[0]

    def fstat(self, pinned: int) -> tuple[os.stat_result, Proxy | None]:
        """Return a file's status, and the proxy that it needs, if any."""
        with contextlib.suppress(PermissionError):
            return os.fstat(pinned), None
        try:
            return self._in_thread(lambda: os.fstat(pinned), b"/"), None
        except PermissionError:
            return self._in_proxy(lambda proxy: proxy.fstat(pinned))

    def _in_thread(self, work: Callable[[], _Result], path: bytes) -> _Result:
        if not self._as_owner_alone:
            try:
                return work()
            except PermissionError:
                if os.geteuid() != 0:
                    raise
        for credentials in _distinct(self._credentials(path)):
            with contextlib.suppress(PermissionError), _as_user(credentials):
                return work()
        raise _refusal()

    def _in_proxy(self, work: Callable[[Proxy], _Result]) -> tuple[_Result, Proxy]:
        tried = set()
        for proxy in itertools.islice(self._proxies(), _MAX_TRIES):
            if proxy.key not in tried:
                tried.add(proxy.key)
                with contextlib.suppress(PermissionError):
                    result, self._proxy = work(proxy), proxy
                    return result, proxy
        raise _refusal()

    def _own_credentials(self) -> Credentials | None:
        """Return the process's, unless it has ended, or its pid has passed to another user."""
        own = OWNERS.credentials_of(self.pid, only_plain=self._as_owner_alone)
        is_owner_certain = self._as_owner_alone or self.owner not in (0, UNKNOWN_OWNER)
        return own if own and (own.uid == self.owner or not is_owner_certain) else None

    def _credentials(self, path: bytes) -> Iterator[Credentials]:
        if own := self._own_credentials():
            yield own
            return
        uid = self.owner if self.owner not in (0, UNKNOWN_OWNER) else _nearest_owner(path)
        yield from OWNERS.recent_credentials(uid)
        yield Credentials(uid, OVERFLOW_ID)
        yield from (process.credentials for process in OWNERS.processes_of(uid))

    def _proxies(self) -> Iterator[Proxy]:
        if self._proxy:
            yield self._proxy
        if own := self._own_credentials():
            with contextlib.suppress(OSError):
                yield Proxy(own, _user_namespace(self.pid))
                return
        yield from (Proxy(recent, None) for recent in OWNERS.recent_credentials(self.owner)[:1])
        for process in OWNERS.processes_of(self.owner):
            with contextlib.suppress(OSError):
                yield Proxy(process.credentials, _user_namespace(process.pid))


def _refusal() -> PermissionError:
    return PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _distinct(candidates: Iterable[Credentials]) -> Iterator[Credentials]:
    tried: set[Credentials] = set()
    for credentials in candidates:
        if credentials not in tried:
            tried.add(credentials)
            yield credentials
            if len(tried) == _MAX_TRIES:
                return


def _nearest_owner(path: bytes) -> int:
    """Return the owner of a file, or else that of the nearest folder that the daemon can see."""
    while not os.path.exists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return os.stat(path).st_uid


def _user_namespace(pid: int) -> int | None:
    """Open a process's user namespace, unless it is the daemon's own."""
    path = f"/proc/{pid}/ns/user"
    return None if os.path.samefile(path, "/proc/self/ns/user") else os.open(path, os.O_RDONLY)


@contextlib.contextmanager
def _as_user(credentials: Credentials) -> Iterator[None]:
    """Have this thread open files with these credentials. It takes root."""
    own_groups = os.getgroups()
    syscalls.set_thread_file_identity(*credentials)
    try:
        yield
    finally:
        syscalls.set_thread_file_identity(os.geteuid(), os.getegid(), own_groups)
