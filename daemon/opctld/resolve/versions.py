"""Tells which content a file had when a process mapped it, and holds on to that content.

A file's times alone cannot prove that. They may be whole seconds, or come from another machine's
clock, and the file may be gone by the time of its first sample. So a file is looked at as it is
mapped, and a new one is copied or pinned until its samples have been seen.

A content is taken for the one that ran if it was read while that mapping existed, or if the file's
times show no change since before the samples. Times are trusted only once a further change would
have altered them: after 10 ms, or after a second where they are whole seconds, as on Lustre.

A file that changed in the last ten minutes is pinned, and copied if it has at most 4 MB. Any
program of at most 1 MB is copied too. A user's FUSE mount may go when its program ends, so all
small files on it are copied. Only what is then sampled is inspected and kept. One owner gets half
of each quota, and files beyond that keep their names only if they are inspected before they change.
"""

import contextlib
import hashlib
import os
import resource
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from opcollect.drain.capture import MAX_NEW_COPY_BYTES, NEW_SECONDS
from opcollect.drain.drain import Drain
from opcollect.drain.mmaps import Capture
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcore.syscalls import memfd_create
from opcore.units import SECOND_NS
from opctld.resolve.access import Access
from opctld.resolve.fairness import Quota
from opctld.resolve.fileversion import Look, Version
from opctld.resolve.handles import Handle
from opctld.resolve.mapped_files import MappedFiles, status_at_own_path
from opctld.resolve.mounts import mount_of
from opctld.resolve.owners import OWNERS
from opctld.resolve.stamps import CHANGES, Stamp
from opctld.wallclock import WALL_CLOCK

# Where times are whole seconds, only a copy can be trusted in a file's first second. And a
# pin is of no use once a container's FUSE server has ended with it.
_MAX_NEEDED_COPY_BYTES = 32 * 1024**2
_MAX_COPIED_BYTES = 128 * 1024**2
_MAX_DESCRIPTORS = 1024
_MAX_VERSIONS = 16384
_MAX_HOLD_NS = 5 * SECOND_NS
_HEAD_BYTES = 4096


class _Held(NamedTuple):
    """A version, with the latest mapping of it."""

    version: Version
    mapping: UnresolvedMapping


class Versions:
    """The versions of recently mapped files.

    One owner's calls for one device must come one at a time. Any of them can hang.
    """

    def __init__(self, drain: Drain, is_known: Callable[[Hashable], bool]) -> None:
        self._drain, self._is_known = drain, is_known
        self._files = MappedFiles(drain)
        self._lock = threading.Lock()
        # By owner and device, then by file, the oldest first.
        self._held: dict[tuple[int, int], dict[Source, list[_Held]]] = {}
        self._entries = Quota(_MAX_VERSIONS)
        self._bytes = Quota(_MAX_COPIED_BYTES)
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._descriptors = Quota(min(_MAX_DESCRIPTORS, allowed // 4))

    def note_mapping(
        self, source: Source, mapping: UnresolvedMapping, capture: Capture | None
    ) -> None:
        """Look at a file that has just been mapped, and is not sampled yet."""
        version = None
        if mapping.owner and not (capture and capture.copy is not None):
            OWNERS.credentials_of(mapping.pid)  # It may have ended before they are needed.
        if capture:
            with contextlib.closing(capture), contextlib.suppress(OSError):
                version = self._adopt(source, mapping, capture)
        else:
            version = self._observe(source, mapping, is_sampled=False)
        if not version:
            return
        if not version.is_racy:
            # The longer a file has stayed as it is, the less often it is worth a look.
            age_ns = version.until_ns - min(version.changed_ns, version.seen_ns)
            self._drain.sideband.mmaps.mute(source, version.until_ns + min(age_ns // 16, SECOND_NS))
        if version.seen_ns >= mapping.mapped_at and (version.copy is not None or version.handle):
            self._drain.hurry()

    def match(
        self, source: Source, mappings: list[UnresolvedMapping]
    ) -> Iterator[tuple[Version | None, list[UnresolvedMapping]]]:
        """Group one owner's mappings by the version that they ran, or None if that is unproven."""
        present = self._observe(source, mappings[-1], is_sampled=True)
        matched: dict[Version | None, list[UnresolvedMapping]] = defaultdict(list)
        for mapping in mappings:
            is_present = present and present.since_ns <= mapping.first_sample_at
            version = present if is_present else self._version_of(source, mapping, present)
            if not version and mapping is not mappings[-1] and not self._files.ended_at(mapping):
                present = self._observe(source, mapping, is_sampled=True) or present
                version = self._version_of(source, mapping, present)
            matched[version].append(mapping)
        yield from matched.items()

    @contextlib.contextmanager
    def reading(self, version: Version, mapping: UnresolvedMapping) -> Iterator[int]:
        """Yield a descriptor of that content. Raises OSError, at the end if it has changed."""
        if version.copy is not None:
            with open(f"/proc/self/fd/{version.copy}", "rb", buffering=0) as file:
                yield file.fileno()
            return
        pin = version.handle
        handle = pin.duplicate() if pin else self._files.handle_of(version.source, mapping)
        if not handle:
            raise FileNotFoundError("it is gone")
        with handle, handle.opened() as descriptor:
            if version.head and _head_of(descriptor) != version.head:
                raise OSError("another file has taken its place")
            if handle.needs_proxy:  # Then this is a copy, and the server may be gone by the end.
                self._check_intact(version, handle, mapping)
            yield descriptor
            if not handle.needs_proxy:
                self._check_intact(version, handle, mapping)

    def queues(self) -> list[tuple[int, int]]:
        """Return the owners and devices that have something to `expire`."""
        with self._lock:
            return list(self._held)

    def holds_descriptors(self) -> bool:
        """Whether any file is copied or pinned."""
        return self._descriptors.is_in_use

    def expire(self, owner: int, device: int, matched_until_ns: int) -> None:
        """Let go of what no further sample will need. A pinned file would block an unmount.

        The mappings of all samples from before `matched_until_ns` have been matched.
        """
        files = self._held.get((owner, device), {})
        for source, history in list(files.items()):
            for held in list(history):
                ended_ns = (
                    self._files.ended_at(held.mapping) or held.version.until_ns + _MAX_HOLD_NS
                )
                if ended_ns < matched_until_ns:
                    history.remove(held)
                    self._entries.release(owner)
            if not history:
                del files[source]
        if not files:
            with self._lock:
                self._held.pop((owner, device), None)

    def _history(self, source: Source, owner: int) -> list[_Held]:
        return self._held.get((owner, source.device), {}).get(source, [])

    def _version_of(
        self, source: Source, mapping: UnresolvedMapping, present: Version | None
    ) -> Version | None:
        versions = [held.version for held in reversed(self._history(source, mapping.owner))]
        versions = [present, *versions] if present else versions
        return next((version for version in versions if version.covers(mapping)), None) or next(
            (version for version in versions if version.predates(mapping)), None
        )

    def _observe(
        self, source: Source, mapping: UnresolvedMapping, *, is_sampled: bool
    ) -> Version | None:
        """Return the version that the file is now, if it can be reached."""
        seen_ns, owner = time.monotonic_ns(), mapping.owner
        with contextlib.ExitStack() as cleanup:
            handle, status = None, status_at_own_path(source)
            if not status or mount_of(source, status.st_dev, owner).is_private:
                if not (handle := self._files.handle_of(source, mapping)):
                    return None
                status = cleanup.enter_context(handle).status
            if not status.st_size:
                # No code ran from it. `cp` is truncating it, and ext4 changes the times only after.
                return None
            try:
                look = _look(source, Stamp.of(status), owner, seen_ns, handle)
            except OSError:
                return None
            version = self._version_with(source, look, mapping)
            if (is_sampled or _may_vanish(version)) and self._lacks_content(version, is_sampled):
                reached = handle.duplicate() if handle else self._files.handle_of(source, mapping)
                if reached:
                    self._secure(version, owner, reached, is_sampled=is_sampled)
        if version.is_racy:
            version.since_ns = time.monotonic_ns()  # It may have changed while it was copied.
        if version.since_ns > mapping.mapped_at and self._runs(version, mapping):
            _prove_from(version, mapping.mapped_at)
        return version

    def _adopt(self, source: Source, mapping: UnresolvedMapping, capture: Capture) -> Version:
        """Return the version of a program that the drain has pinned or copied. Raises OSError."""
        owner, copy = mapping.owner, capture.copy
        content = b"/proc/self/fd/%d" % (capture.pin if copy is None else copy)
        with Handle(content, Access(mapping.pid, owner), follow=True) as handle:
            look = _look(source, Stamp(*capture.status), owner, capture.taken_at, handle)
            version = self._version_with(source, look, mapping)
            _prove_from(version, mapping.mapped_at)
            if not self._lacks_content(version, False):
                return version
            if copy is not None:
                self._keep_copy(version, owner, lambda: os.dup(copy))
            elif _may_vanish(version):
                self._secure(version, owner, handle.duplicate(), is_sampled=False)
                if version.is_racy and not self._runs(version, mapping):
                    version.since_ns = time.monotonic_ns()
        return version

    def _version_with(self, source: Source, look: Look, mapping: UnresolvedMapping) -> Version:
        """Return the last version if the file still has its content, or else a new one."""
        history = self._history(source, mapping.owner)
        last = history[-1].version if history else None
        if (
            last
            and not last.is_racy
            and look.stamp.has_content_of(last.stamp)
            and look.head == last.head
        ):
            last.stamp, last.until_ns = look.stamp, max(last.until_ns, look.seen_ns)
            history[-1] = _Held(last, max(mapping, history[-1].mapping, key=lambda m: m.mapped_at))
            return last
        version = Version(source, look)
        if self._entries.take(mapping.owner):
            with self._lock:
                files = self._held.setdefault((mapping.owner, source.device), {})
            files.setdefault(source, []).append(_Held(version, mapping))
        return version

    def _lacks_content(self, version: Version, is_sampled: bool) -> bool:
        if version.copy is not None or (not version.is_racy and self._is_known(version.stamp_key)):
            return False
        return not version.handle or (
            version.mount.is_private and is_sampled and version.stamp.size <= _MAX_NEEDED_COPY_BYTES
        )

    def _secure(self, version: Version, owner: int, handle: Handle, *, is_sampled: bool) -> None:
        """Copy the file, which survives `cp` over it, or else pin it, which survives `rm`.

        It takes the handle over.
        """
        largest = MAX_NEW_COPY_BYTES * _may_vanish(version)
        is_blurred = version.is_racy and version.has_whole_seconds
        if is_blurred or (version.mount.is_private and is_sampled):
            largest = _MAX_NEEDED_COPY_BYTES
        if version.stamp.size <= largest:
            self._keep_copy(version, owner, lambda: _copy(handle, version.stamp))
        if version.copy is None and not version.handle and self._descriptors.take(owner):
            version.handle = handle
            weakref.finalize(version, self._release, owner, 0, handle.close)
        else:
            handle.close()

    def _keep_copy(self, version: Version, owner: int, make: Callable[[], int]) -> None:
        size = version.stamp.size
        if not self._descriptors.take(owner):
            return
        if not self._bytes.take(owner, size):
            self._descriptors.release(owner)
            return
        try:
            version.copy = copy = make()
        except OSError:
            self._release(owner, size, lambda: None)
        else:
            weakref.finalize(version, self._release, owner, size, lambda: os.close(copy))

    def _release(self, owner: int, size: int, close: Callable[[], None]) -> None:
        self._descriptors.release(owner)
        self._bytes.release(owner, size)
        close()

    def _runs(self, version: Version, mapping: UnresolvedMapping) -> bool:
        """Whether the mapping is there still, and so has had this content all along.

        A running program cannot be written to. A library can, and then its times show it.
        """
        if not mapping.is_program:
            # Unlinking a file changes its ctime too.
            stamp = version.stamp
            written_ns = WALL_CLOCK.monotonic_of(stamp.ctime_ns if stamp.links else stamp.mtime_ns)
            if mapping.first_sample_at < written_ns <= min(version.until_ns, version.changed_ns):
                return False
        return self._files.is_mapped(version.source, mapping)

    def _check_intact(self, version: Version, handle: Handle, mapping: UnresolvedMapping) -> None:
        stamp = Stamp.of(handle.stat())
        if not version.is_racy and stamp.has_content_of(version.stamp):
            return
        is_unwritten = stamp.has_size_and_mtime_of(version.stamp)
        if not (is_unwritten and self._files.is_mapped(version.source, mapping)):
            raise OSError("it changed before it could be read")


def _look(source: Source, stamp: Stamp, owner: int, seen_ns: int, handle: Handle | None) -> Look:
    """Complete a stamp. A file on a private mount needs its handle, and can raise OSError."""
    mount, head = mount_of(source, stamp.device, owner), None
    if mount.is_private and handle:
        with handle.opened([(0, _HEAD_BYTES)]) as descriptor:
            head = _head_of(descriptor)
    return Look(stamp, mount, head, seen_ns, CHANGES.date(stamp, mount, owner, head).latest_ns)


def _head_of(descriptor: int) -> bytes:
    return hashlib.sha256(os.pread(descriptor, _HEAD_BYTES, 0)).digest()


def _may_vanish(version: Version) -> bool:
    """Whether the file is new, and so may be built again, or may go with its container."""
    is_new = version.seen_ns < version.changed_ns + NEW_SECONDS * SECOND_NS
    return is_new or version.mount.is_private


def _prove_from(version: Version, mapped_at_ns: int) -> None:
    """Extend a version back to the start of a mapping that still ran it when it was seen."""
    version.since_ns = min(version.since_ns, mapped_at_ns)
    # A large file cannot be written, run and written again within one tick.
    version.is_racy &= version.has_whole_seconds or version.stamp.size <= MAX_NEW_COPY_BYTES


def _copy(handle: Handle, stamp: Stamp) -> int:
    """Return a memfd with the content that the file had at that stamp. Raises OSError."""
    with (
        handle.opened([(0, stamp.size)]) as source,
        open(memfd_create("binary"), "wb", buffering=0) as copy,
    ):
        is_whole = os.sendfile(copy.fileno(), source, None, stamp.size) == stamp.size
        if not (is_whole and Stamp.of(handle.stat()).has_content_of(stamp)):
            raise OSError("it changed while it was being copied")
        return os.dup(copy.fileno())
