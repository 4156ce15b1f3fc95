"""One content of a file, and the span of time in which the file is proven to have had it."""

import functools
import hashlib
from collections.abc import Hashable
from typing import NamedTuple

from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcore import filetimes
from opcore.units import SECOND_NS
from opctld.resolve.handles import Handle
from opctld.resolve.mounts import Mount
from opctld.resolve.stamps import Stamp


class Look(NamedTuple):
    """What a file was like at `seen_ns`, and by when it had become so.

    On a private mount, `head` is the digest of its first page, which has the build ID. Images
    that are built reproducibly share their times, and one's device number passes to the next.
    """

    stamp: Stamp
    mount: Mount
    head: bytes | None
    seen_ns: int
    changed_ns: int


class Version:
    """One content of a file, which it is proven to have had from `since_ns` to `until_ns`.

    It `is_racy`, as Git has it, if the file was so new that another change could leave the same
    times. All times but the stamp's are those of CLOCK_MONOTONIC.
    """

    def __init__(self, source: Source, look: Look) -> None:
        self.source = source
        self.stamp, self.mount, self.head, self.seen_ns, self.changed_ns = look
        self.until_ns = self.seen_ns
        self.blur_ns = filetimes.latest_ns(self.stamp.ctime_ns) - self.stamp.ctime_ns
        self.has_whole_seconds = self.blur_ns > SECOND_NS
        self.is_racy = self.seen_ns < self.changed_ns + self.blur_ns
        self.since_ns = min(self.changed_ns + self.blur_ns, self.seen_ns)
        self.copy: int | None = None
        self.handle: Handle | None = None

    def covers(self, mapping: UnresolvedMapping) -> bool:
        """Whether the mapping existed in that span, and had no sample before it."""
        return self.since_ns <= mapping.first_sample_at and mapping.mapped_at <= self.until_ns

    def predates(self, mapping: UnresolvedMapping) -> bool:
        """Whether it was written before it was mapped, and the mapping lasted into that span."""
        return (
            self.changed_ns < mapping.mapped_at <= self.until_ns
            and self.since_ns <= mapping.last_sample_at
        )

    @property
    def stamp_key(self) -> Hashable:
        """Return the cache key by its stamp. What one user's server claims holds for them alone."""
        return (self.stamp, self.mount.owner, self.head) if self.mount.is_private else self.stamp

    @functools.cached_property
    def keys(self) -> list[Hashable]:
        """Return the cache keys of this content. For a racy version, only a digest will do."""
        keys: list[Hashable] = [] if self.is_racy else [self.stamp_key]
        if self.copy is not None:
            with open(f"/proc/self/fd/{self.copy}", "rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
            keys.append((self.mount.author(self.stamp.uid), digest))
        return keys
