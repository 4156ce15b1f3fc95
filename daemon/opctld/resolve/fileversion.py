"""One content of a file, and the span of time in which the file is proven to have had it."""

import functools
import hashlib
import os
from collections.abc import Hashable
from typing import NamedTuple

from opcollect import procfs
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcore import filetimes
from opcore.units import SECOND_NS
from opctld.resolve.mapped_files import Handle
from opctld.wallclock import MAX_SKEW_NS, WALL_CLOCK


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


class Version:
    """One content of a file, which it is proven to have had from `since_ns` to `until_ns`.

    It `is_racy`, as Git has it, if the file was so new that another change could leave the same
    times. All times but the stamp's are those of CLOCK_MONOTONIC.
    """

    def __init__(self, source: Source, stamp: Stamp, seen_ns: int) -> None:
        self.source, self.stamp = source, stamp
        self.seen_ns = self.until_ns = seen_ns
        self.changed_ns = WALL_CLOCK.monotonic_of(stamp.ctime_ns)
        self.blur_ns = filetimes.latest_ns(stamp.ctime_ns) - stamp.ctime_ns
        self.has_whole_seconds = self.blur_ns > SECOND_NS
        self.is_racy = seen_ns < self.changed_ns + self.blur_ns
        # A server's clock that is behind would date a change before the run that it came after.
        self.skew_ns = MAX_SKEW_NS * procfs.is_remote(stamp.device)
        self.since_ns = min(self.changed_ns + self.blur_ns + self.skew_ns, seen_ns)
        self.copy: int | None = None
        self.handle: Handle | None = None

    def covers(self, mapping: UnresolvedMapping) -> bool:
        """Whether the mapping existed in that span, and had no sample before it."""
        return self.since_ns <= mapping.first_sample_at and mapping.mapped_at <= self.until_ns

    def predates(self, mapping: UnresolvedMapping) -> bool:
        """Whether it was written before it was mapped, and the mapping lasted into that span."""
        return (
            self.changed_ns + self.skew_ns < mapping.mapped_at <= self.until_ns
            and self.since_ns <= mapping.last_sample_at
        )

    @functools.cached_property
    def keys(self) -> list[Hashable]:
        """Return the cache keys of this content. For a racy version, only a digest will do."""
        keys: list[Hashable] = [] if self.is_racy else [self.stamp]
        if self.copy is not None:
            with open(f"/proc/self/fd/{self.copy}", "rb") as file:
                keys.append((self.stamp.uid, hashlib.file_digest(file, "sha256").digest()))
        return keys
