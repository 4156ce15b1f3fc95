"""Remembers what a process's perf map said, since the process may write it anew at any time."""

import os

from opctld.resolve.fairness import Quota
from opctld.resolve.mapped_files import Handle

_MAX_COPIED_BYTES = 4 * 1024**2
_FINGERPRINT_BYTES = 4096


class MapHistory:
    """The map's content as last seen, and the contents that it replaced since `forget_earlier`.

    `latest` is None if the map is too large to copy. `earlier` is None if that was so of one.
    """

    def __init__(self, owner: int, quota: Quota) -> None:
        self._owner, self._quota = owner, quota
        self.latest: bytes | None = b""
        self.earlier: bytes | None = b""
        self._charged = 0
        self._stamp: tuple[int, int, int] | None = None
        self._size = 0
        self._fingerprint = b""

    @property
    def was_rewritten(self) -> bool:
        return self.earlier != b""

    def refresh(self, handle: Handle) -> None:
        size = handle.status.st_size
        stamp = handle.status.st_ino, handle.status.st_ctime_ns, size
        if stamp == self._stamp:
            return
        with open(handle.open(), "rb", buffering=0) as file:
            content = os.pread(file.fileno(), size, 0) if size <= _MAX_COPIED_BYTES else None
            if content is not None and self.latest is not None:
                has_grown = content.startswith(self.latest)
            else:
                has_grown = _fingerprint(file.fileno(), self._size) == self._fingerprint
            self._stamp, self._size = stamp, size
            self._fingerprint = _fingerprint(file.fileno(), size)
        if not has_grown and self.earlier is not None:
            self.earlier = None if self.latest is None else self.earlier + self.latest + b"\n"
        self.latest = content
        self._charge()

    def forget_earlier(self) -> None:
        self.earlier = b""
        self._charge()

    def close(self) -> None:
        self.latest = None
        self.forget_earlier()

    def _charge(self) -> None:
        self._quota.release(self._owner, self._charged)
        self._charged = len(self.latest or b"") + len(self.earlier or b"")
        if not self._quota.take(self._owner, self._charged):
            self.latest, self._charged = None, 0
            self.earlier = None if self.was_rewritten else b""


def _fingerprint(descriptor: int, size: int) -> bytes:
    """Return both ends of the file's first `size` bytes, which appending leaves as they are."""
    length = min(size, _FINGERPRINT_BYTES)
    return os.pread(descriptor, length, 0) + os.pread(descriptor, length, size - length)
