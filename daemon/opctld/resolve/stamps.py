"""What a file's status says of its content, and by when it must have got that content.

A file server stamps files by its own clock, which may be ahead or behind by any amount. Two things
hold all the same. A change came before the daemon first saw its stamp. And a server's clock had
reached each stamp by the time that was seen, which bounds how far behind it can be.
"""

import os
import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

from opcore import filetimes
from opctld.resolve.fairness import FairCache
from opctld.resolve.mounts import Mount
from opctld.wallclock import MAX_SKEW_NS, WALL_CLOCK

_MAX_FILES = 2048
_MAX_MOUNTS = 512


class Stamp(NamedTuple):
    """What stat says of a file. Any change of its content changes the ctime, if that is precise."""

    device: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    uid: int
    links: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        numbers = status.st_dev, status.st_ino, status.st_size
        return cls(*numbers, status.st_mtime_ns, status.st_ctime_ns, status.st_uid, status.st_nlink)

    def has_size_and_mtime_of(self, other: "Stamp") -> bool:
        """Whether both match, as they do after a chmod, a rename or a link, or even `cp -p`."""
        return self[:4] == other[:4]

    def has_content_of(self, earlier: "Stamp") -> bool:
        """Whether nothing but a link or an unlink has come between the two."""
        was_relinked = self.links != earlier.links and self.has_size_and_mtime_of(earlier)
        return self == earlier or was_relinked


class Change(NamedTuple):
    """When a file got its stamp, by CLOCK_MONOTONIC and as precisely as its times go.

    `latest_ns` holds whatever a server's clock says. `likely_ns` believes that clock, unless it
    has been seen to be wrong about this file.
    """

    latest_ns: int
    likely_ns: int


class _Sighting(NamedTuple):
    """A file's stamp, which it got between the first two times, and still had at the third."""

    content: Hashable
    after_ns: int
    first_ns: int
    last_ns: int


class Changes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sightings: FairCache[Hashable, _Sighting] = FairCache(_MAX_FILES)
        # The least by which each server's clock is ahead of CLOCK_MONOTONIC.
        self._offsets: FairCache[Mount, int] = FairCache(_MAX_MOUNTS)

    def date(self, stamp: Stamp, mount: Mount, owner: int, head: Hashable = None) -> Change:
        """Date a stamp that has just been read. `head` tells files apart that share a stamp."""
        now_ns, stamped_ns = time.monotonic_ns(), WALL_CLOCK.monotonic_of(stamp.ctime_ns)
        if not mount.has_own_clock and stamped_ns <= now_ns:
            return Change(stamped_ns, stamped_ns)
        with self._lock:
            seen = self._note(owner, (owner, mount, *stamp[:2]), (stamp, head), now_ns)
            offset_ns = self._least_offset(mount, owner, stamp.ctime_ns - now_ns)
        # A time can also come from a client whose clock differs, or be in the future for good.
        bound_ns = max(stamp.ctime_ns - offset_ns, stamped_ns) + MAX_SKEW_NS
        blur_ns = filetimes.latest_ns(stamp.ctime_ns) - stamp.ctime_ns

        def checked(moment_ns: int) -> int:
            is_refuted = seen.after_ns and moment_ns + blur_ns < seen.after_ns
            return seen.first_ns if is_refuted else min(moment_ns, seen.first_ns)

        return Change(checked(bound_ns), checked(stamped_ns))

    def _note(self, owner: int, file: Hashable, content: Hashable, now_ns: int) -> _Sighting:
        before = self._sightings.get(file)
        if before and before.content == content:
            seen = before._replace(last_ns=now_ns)
        else:
            seen = _Sighting(content, before.last_ns if before else 0, now_ns, now_ns)
        self._sightings.put(owner, file, seen)
        return seen

    def _least_offset(self, mount: Mount, owner: int, offset_ns: int) -> int:
        known_ns = self._offsets.get(mount)
        offset_ns = offset_ns if known_ns is None else max(offset_ns, known_ns)
        self._offsets.put(owner, mount, offset_ns)
        return offset_ns


CHANGES = Changes()
