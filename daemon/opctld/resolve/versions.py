"""Tells which content a file had when a process mapped it, and holds on to that content.

A file's times alone cannot prove that. They may be whole seconds, or come from another machine's
clock, and the file may be gone by the time of its first sample. So a file is looked at as it is
mapped, and a new one is copied or pinned until its samples have been seen.
"""

import contextlib
import os
import resource
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from opcollect.drain.capture import MAX_NEW_COPY_BYTES, NEW_SECONDS
from opcollect.drain.drain import Drain
from opcollect.drain.mmaps import Capture
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcore.units import SECOND_NS
from opctld.resolve.fairness import Quota
from opctld.resolve.fileversion import Stamp, Version
from opctld.resolve.reach import Handle, Reacher, status_at_own_path
from opctld.resolve.wallclock import WALL_CLOCK

# Where times are whole seconds, only a copy can be trusted in a file's first second.
_MAX_RACY_COPY_BYTES = 32 * 1024**2
_MAX_COPIED_BYTES = 128 * 1024**2
_MAX_DESCRIPTORS = 1024
_MAX_VERSIONS = 16384
_MAX_HOLD_NS = 5 * SECOND_NS


class _Held(NamedTuple):
    """A version, with the latest mapping of it."""

    version: Version
    ticket: UnresolvedMapping


class Versions:
    """One owner's calls for one device must come one at a time. Any of them can hang."""

    def __init__(self, drain: Drain, is_known: Callable[[Stamp], bool]) -> None:
        self._drain, self._is_known = drain, is_known
        self._reacher = Reacher(drain)
        self._lock = threading.Lock()
        # By owner and device, then by file, the oldest first.
        self._held: dict[tuple[int, int], dict[Source, list[_Held]]] = {}
        self._entries = Quota(_MAX_VERSIONS)
        self._bytes = Quota(_MAX_COPIED_BYTES)
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._descriptors = Quota(min(_MAX_DESCRIPTORS, allowed // 4))

    def note_mapping(
        self, source: Source, ticket: UnresolvedMapping, capture: Capture | None
    ) -> None:
        """Look at a file that has just been mapped, and is not sampled yet."""
        if capture:
            with contextlib.closing(capture):
                version: Version | None = self._adopt(source, ticket, capture)
        else:
            version = self._observe(source, ticket, is_sampled=False)
        if not version:
            return
        if not version.is_racy:
            # The longer a file has stayed as it is, the less often it is worth a look.
            age_ns = version.until_ns - min(version.changed_ns, version.seen_ns)
            self._drain.sideband.mmaps.mute(source, version.until_ns + min(age_ns // 16, SECOND_NS))
        if version.seen_ns >= ticket.mapped_at and (version.copy is not None or version.handle):
            self._drain.hurry()

    def match(
        self, source: Source, tickets: list[UnresolvedMapping]
    ) -> Iterator[tuple[Version | None, list[UnresolvedMapping]]]:
        """The tickets of one owner, by the version that they ran. None if that cannot be proven."""
        present = self._observe(source, tickets[-1], is_sampled=True)
        matched: dict[Version | None, list[UnresolvedMapping]] = defaultdict(list)
        for ticket in tickets:
            is_present = present and present.since_ns <= ticket.first_sample_at
            version = present if is_present else self._version_of(source, ticket, present)
            if not version and ticket is not tickets[-1] and not self._reacher.ended_at(ticket):
                present = self._observe(source, ticket, is_sampled=True) or present
                version = self._version_of(source, ticket, present)
            matched[version].append(ticket)
        yield from matched.items()

    @contextlib.contextmanager
    def reading(self, version: Version, ticket: UnresolvedMapping) -> Iterator[int]:
        """A descriptor of that content. Raises OSError, also at the end if it changed meanwhile."""
        with contextlib.ExitStack() as cleanup:
            if version.copy is not None:
                descriptor = os.open(f"/proc/self/fd/{version.copy}", os.O_RDONLY)
            elif version.handle:
                descriptor = version.handle.open()
            elif handle := self._reacher.handle_of(version.source, ticket):
                descriptor = cleanup.enter_context(handle).open()
            else:
                raise FileNotFoundError("it is gone")
            cleanup.callback(os.close, descriptor)
            yield descriptor
            stamp = Stamp.of(os.fstat(descriptor))
            if version.copy is None and not self._is_intact(version, stamp, ticket):
                raise OSError("it changed before it could be read")

    def lanes(self) -> list[tuple[int, int]]:
        """The owners and devices that have something to `expire`."""
        with self._lock:
            return list(self._held)

    def expire(self, owner: int, device: int, matched_until_ns: int) -> None:
        """Let go of what no further ticket will need. A pinned file would block an unmount.

        The tickets of all samples from before `matched_until_ns` have been matched.
        """
        files = self._held.get((owner, device), {})
        for source, history in list(files.items()):
            for held in list(history):
                ended_ns = (
                    self._reacher.ended_at(held.ticket) or held.version.until_ns + _MAX_HOLD_NS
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
        self, source: Source, ticket: UnresolvedMapping, present: Version | None
    ) -> Version | None:
        versions = [held.version for held in reversed(self._history(source, ticket.owner))]
        versions = [present, *versions] if present else versions
        return next((version for version in versions if version.covers(ticket)), None) or next(
            (version for version in versions if version.predates(ticket)), None
        )

    def _observe(
        self, source: Source, ticket: UnresolvedMapping, *, is_sampled: bool
    ) -> Version | None:
        """The version that the file is now, if it can be reached."""
        seen_ns = time.monotonic_ns()
        with contextlib.ExitStack() as cleanup:
            handle, status = None, status_at_own_path(source)
            if not status:
                if not (handle := self._reacher.handle_of(source, ticket)):
                    return None
                status = cleanup.enter_context(handle).status
            if not status.st_size:
                # No code ran from it. `cp` is truncating it, and ext4 changes the times only after.
                return None
            version = self._version_with(source, Stamp.of(status), ticket, seen_ns)
            if (is_sampled or _is_new(version)) and self._lacks_content(version):
                reached = handle.duplicate() if handle else self._reacher.handle_of(source, ticket)
                if reached:
                    self._secure(version, ticket.owner, reached)
        if version.is_racy:
            version.since_ns = time.monotonic_ns()  # It may have changed while it was copied.
        if version.since_ns > ticket.mapped_at and self._runs(version, ticket):
            _prove_from(version, ticket.mapped_at)
        return version

    def _adopt(self, source: Source, ticket: UnresolvedMapping, capture: Capture) -> Version:
        version = self._version_with(source, Stamp(*capture.status), ticket, capture.taken_at)
        _prove_from(version, ticket.mapped_at)
        if not self._lacks_content(version):
            return version
        if (copy := capture.copy) is not None:
            self._keep_copy(version, ticket.owner, lambda: os.dup(copy))
        elif _is_new(version):
            with contextlib.suppress(OSError):
                pin = Handle(b"/proc/self/fd/%d" % capture.pin, ticket.pid, follow=True)
                self._secure(version, ticket.owner, pin)
            if version.is_racy and not self._runs(version, ticket):
                version.since_ns = time.monotonic_ns()
        return version

    def _version_with(
        self, source: Source, stamp: Stamp, ticket: UnresolvedMapping, seen_ns: int
    ) -> Version:
        """The version that has this stamp: the last one if it is still that, or else a new one."""
        history = self._history(source, ticket.owner)
        last = history[-1].version if history else None
        if last and not last.is_racy and stamp.has_content_of(last.stamp):
            last.stamp, last.until_ns = stamp, max(last.until_ns, seen_ns)
            history[-1] = _Held(last, max(ticket, history[-1].ticket, key=lambda t: t.mapped_at))
            return last
        version = Version(source, stamp, seen_ns)
        for held in history:
            # Whatever the clocks say, a stamp that has lasted longer than its blur is settled.
            settled_ns = held.version.seen_ns + version.blur_ns
            if held.version.stamp == version.stamp and settled_ns <= seen_ns:
                version.is_racy, version.since_ns = False, min(version.since_ns, settled_ns)
        if self._entries.take(ticket.owner):
            with self._lock:
                files = self._held.setdefault((ticket.owner, source.device), {})
            files.setdefault(source, []).append(_Held(version, ticket))
        return version

    def _lacks_content(self, version: Version) -> bool:
        is_known = not version.is_racy and self._is_known(version.stamp)
        return not (is_known or version.handle) and version.copy is None

    def _secure(self, version: Version, owner: int, handle: Handle) -> None:
        """Copy the file, which survives `cp` over it, or else pin it, which survives `rm`.

        It takes the handle over.
        """
        largest = MAX_NEW_COPY_BYTES * _is_new(version)
        if version.is_racy and version.has_whole_seconds:
            largest = _MAX_RACY_COPY_BYTES
        if version.stamp.size <= largest:
            self._keep_copy(version, owner, lambda: _copy(handle, version.stamp))
        if version.copy is None and self._descriptors.take(owner):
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

    def _runs(self, version: Version, ticket: UnresolvedMapping) -> bool:
        """Whether the mapping is there still, and so has had this content all along.

        A running program cannot be written to. A library can, and then its times show it.
        """
        if not ticket.is_program:
            # Unlinking a file changes its ctime too.
            stamp = version.stamp
            written_ns = WALL_CLOCK.monotonic_of(stamp.ctime_ns if stamp.links else stamp.mtime_ns)
            if ticket.first_sample_at < written_ns <= version.until_ns:
                return False
        return self._reacher.is_mapped(version.source, ticket)

    def _is_intact(self, version: Version, stamp: Stamp, ticket: UnresolvedMapping) -> bool:
        if not version.is_racy and stamp.has_content_of(version.stamp):
            return True
        is_unwritten = stamp.has_size_and_mtime_of(version.stamp)
        return is_unwritten and self._reacher.is_mapped(version.source, ticket)


def _is_new(version: Version) -> bool:
    return version.seen_ns < version.changed_ns + NEW_SECONDS * SECOND_NS


def _prove_from(version: Version, mapped_at_ns: int) -> None:
    """The file was seen while a mapping of that age still ran it."""
    version.since_ns = min(version.since_ns, mapped_at_ns)
    # A large file cannot be written, run and written again within one tick.
    version.is_racy &= version.has_whole_seconds or version.stamp.size <= MAX_NEW_COPY_BYTES


def _copy(handle: Handle, stamp: Stamp) -> int:
    """A memfd with the content that the file had at that stamp. Raises OSError."""
    with (
        open(handle.open(), "rb", buffering=0) as source,
        open(os.memfd_create("binary"), "wb", buffering=0) as copy,
    ):
        is_whole = os.sendfile(copy.fileno(), source.fileno(), None, stamp.size) == stamp.size
        if not (is_whole and Stamp.of(os.fstat(source.fileno())).has_content_of(stamp)):
            raise OSError("it changed while it was being copied")
        return os.dup(copy.fileno())
