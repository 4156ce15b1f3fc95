"""Holds on to a user's file, and reads it by whichever way leads there."""

import contextlib
import copy
import errno
import os
import stat
from collections.abc import Iterator

from opctld.proxy.operations import Ranges
from opctld.resolve.access import Access
from opctld.resolve.fairness import Quota

# The copies that proxies have made and that are in use. One owner can have half of it.
_copied_bytes = Quota(4 * 1024**3)


class Handle:
    """A regular file, pinned by an O_PATH descriptor, which cannot block or wake a device."""

    def __init__(self, path: bytes, access: Access, *, follow: bool) -> None:
        self._access = access
        self._descriptor = access.pin(path, follow)
        try:
            self.status, self._proxy = access.fstat(self._descriptor)
            if not stat.S_ISREG(self.status.st_mode):
                raise FileNotFoundError(path)
        except OSError:
            self.close()
            raise

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def needs_proxy(self) -> bool:
        """Whether the daemon cannot read it itself, so that `opened` gives a copy."""
        return self._proxy is not None

    def close(self) -> None:
        os.close(self._descriptor)

    def duplicate(self) -> "Handle":
        twin = copy.copy(self)
        twin._descriptor = os.dup(self._descriptor)
        return twin

    def own_name(self) -> bytes:
        """Return its path without links, from the root of the mount namespace that it is in."""
        return os.readlink(b"/proc/self/fd/%d" % self._descriptor)

    def stat(self) -> os.stat_result:
        """Return its status now. `status` is that of when it was pinned."""
        if self._proxy:
            return self._proxy.fstat(self._descriptor)
        return self._access.fstat(self._descriptor)[0]

    @contextlib.contextmanager
    def opened(self, needed: Ranges | None = None) -> Iterator[int]:
        """Yield a descriptor of the content. A proxy copies all of it, or just what is `needed`."""
        if not self._proxy:
            descriptor = self._access.reopen(self._descriptor)
            try:
                yield descriptor
            finally:
                os.close(descriptor)
            return
        uid = self._proxy.credentials.uid
        ranges = [(0, self.stat().st_size)] if needed is None else needed
        size = sum(length for _, length in ranges)
        if not _copied_bytes.take(uid, size):
            raise OSError(errno.EFBIG, "it is too large to copy from its user's FUSE mount")
        try:
            with self._proxy.copy(self._descriptor, ranges) as descriptor:
                yield descriptor
        finally:
            _copied_bytes.release(uid, size)
