"""Checks the drain's mappings against /proc, for the changes that the kernel does not report.

Code can be moved by mremap, a mapped library can be overwritten, and text can be replaced with a
copy of it on huge pages. A process is checked soon after it maps a file, then less and less often,
and before each flush of its samples.

Copied text stays its binary's if the compared pages match. Other code over a file's mapping makes
the samples since the last flush unknown, and code that moves to an unmapped address is unknown
until the next check. A move of one part of a file over an equally long part goes unnoticed.
"""

import contextlib
import functools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from opcollect import procfs
from opcollect.drain.corrections import KnownMapping, KnownProcess
from opcollect.drain.drain import Drain
from opcollect.drain.files import Kind
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcollect.procfs import Mapping
from opcollect.support import is_anonymous
from opctld.resolve.fairness import FairWorkerPool, TimeBudget
from opctld.resolve.identifier import Identifier
from opctld.resolve.mapped_files import MappedFiles, status_at_own_path
from opctld.resolve.stamps import Stamp
from opctld.resolve.worker_pool import FLUSH_IDLE_SECONDS

_PAGE_BYTES = 4096
_COMPARED_PAGES = 64


class StaleMapping(NamedTuple):
    """A file in which some samples of an owner's program were counted, though they ran other code.

    `image` is the file's number, or 0 if it was not identified yet.
    """

    owner: int
    app: bytes
    path: str
    image: int

    def concerns(self, owner: int | None, app: bytes, path: str, image: int) -> bool:
        is_same_build = image == self.image or not (image and self.image)
        return (
            (app, path) == (self.app, self.path) and owner in (self.owner, None) and is_same_build
        )


class MappingChecker:
    def __init__(self, drain: Drain, identifier: Identifier) -> None:
        self._drain, self._identifier = drain, identifier
        self._files = MappedFiles(drain)
        self._workers = FairWorkerPool("check", timeout_seconds=5, idle_seconds=FLUSH_IDLE_SECONDS)
        self._lock = threading.Lock()
        self._found_at: dict[StaleMapping, int] = {}

    def check(self, processes: Iterable[tuple[int, int]], *, with_files: bool = False) -> None:
        """Start on these pids, each with its owner. `with_files` looks at their libraries too."""
        by_owner = defaultdict(list)
        for pid, owner in processes:
            by_owner[owner].append(pid)
        for owner, pids in by_owner.items():
            self._workers.submit(
                owner, "maps", functools.partial(self._check_all, owner, pids, with_files)
            )

    def wait(self, budget: TimeBudget | None = None) -> None:
        self._workers.wait(budget)

    def take_stale(self, drained_at_ns: int) -> set[StaleMapping]:
        """Return the stale mappings found so far.

        Those found after the rings were drained concern the next counts too, and so stay listed.
        """
        with self._lock:
            found = self._found_at
            self._found_at = {stale: ns for stale, ns in found.items() if ns >= drained_at_ns}
        return set(found)

    def _check_all(self, owner: int, pids: list[int], with_files: bool) -> None:
        status_of = functools.cache(status_at_own_path) if with_files else lambda _: None
        for pid in pids:
            read_at = time.monotonic_ns()
            if not (known := self._drain.corrections.begin_check(pid, with_files)):
                continue
            overwritten = []
            for mapping in known.sampled:
                source = _source_of(mapping)
                stamp = self._identifier.stamp_of(mapping.image, source)
                status = stamp and status_of(source)
                if stamp and status and not Stamp.of(status).has_size_and_mtime_of(stamp):
                    overwritten.append(mapping)
            with contextlib.suppress(OSError):  # It has ended, or may not be read.
                self._check(pid, owner, known, overwritten, read_at)

    def _check(
        self,
        pid: int,
        owner: int,
        known: KnownProcess,
        overwritten: list[KnownMapping],
        read_at: int,
    ) -> None:
        for text in known.shadowed:
            is_copy = self._is_copy(pid, owner, text, text.start, text.end)
            self._drain.track()
            self._drain.corrections.settle_shadowed(pid, read_at, text.start, is_copy)
            self._drain.hurry()
        suspects = [m for m in known.sampled if m in overwritten or not _is_in_place(pid, m)]
        if not (suspects or known.has_unmapped_samples):
            return
        actual = list(procfs.read_mappings(procfs.living_task(pid)))
        changes = {
            mapping: [
                other
                for other in actual
                if other.start < mapping.end
                and mapping.start < other.end
                and (mapping in overwritten or not self._has_same_code(pid, owner, mapping, other))
            ]
            for mapping in suspects
        }
        self._drain.track()  # A record may explain it.
        stale = [
            mapping
            for mapping, others in changes.items()
            if others and self._drain.processes.still_maps(pid, mapping.start, mapping.since)
        ]
        replacements = [other for mapping in stale for other in changes[mapping]]
        additions = [m for m in actual if m.inode] if known.has_unmapped_samples else []
        # Or a plug-in that was unloaded would have the whole list read again at every flush.
        if gone := [m for m in suspects if m.image and _is_missing_from(actual, m)]:
            self._drain.corrections.unmap(pid, read_at, gone)
        self._drain.corrections.correct(pid, read_at, replacements, additions)
        with self._lock:
            for mapping in stale:
                path = os.fsdecode(mapping.name.removesuffix(procfs.DELETED))
                self._found_at[StaleMapping(owner, known.app, path, mapping.image)] = (
                    time.monotonic_ns()
                )

    def _has_same_code(self, pid: int, owner: int, mapping: KnownMapping, other: Mapping) -> bool:
        if other.inode == mapping.inode or other.name == mapping.name:
            return other.start - other.file_offset == mapping.start - mapping.file_offset
        start, end = max(mapping.start, other.start), min(mapping.end, other.end)
        return is_anonymous(other.name) and self._is_copy(pid, owner, mapping, start, end)

    def _is_copy(self, pid: int, owner: int, text: KnownMapping, start: int, end: int) -> bool:
        """Whether the memory in this range holds what the file has for it, at evenly spread pages.

        Of the first and the last page, the part outside the text segment may not have been copied.
        """
        mapping = UnresolvedMapping(0, pid, start, text.since, text.since, text.since, owner, False)
        if not (handle := self._files.handle_of(_source_of(text), mapping)):
            return False
        pages = range(start, end, _PAGE_BYTES)
        inner = pages[1:-1]
        with (
            contextlib.suppress(OSError),
            handle,
            handle.opened([(start - text.start + text.file_offset, end - start)]) as descriptor,
            open(f"/proc/{procfs.living_task(pid)}/mem", "rb", buffering=0) as memory,
        ):

            def is_same(address: int, *, is_edge: bool) -> bool:
                in_memory = os.pread(memory.fileno(), _PAGE_BYTES, address)
                offset = address - text.start + text.file_offset
                in_file = os.pread(descriptor, _PAGE_BYTES, offset).ljust(_PAGE_BYTES, b"\0")
                if not is_edge:
                    return in_memory == in_file
                copied = in_memory.strip(b"\0")
                skipped = len(in_memory) - len(in_memory.lstrip(b"\0"))
                return in_file.startswith(copied, skipped) and bool(copied or inner)

            step = max(len(inner) // _COMPARED_PAGES, 1)
            return all(is_same(page, is_edge=True) for page in {pages[0], pages[-1]}) and all(
                is_same(page, is_edge=False) for page in inner[::step]
            )
        return False


def _source_of(mapping: KnownMapping) -> Source:
    return Source(Kind.USER, mapping.name, mapping.device, mapping.inode)


def _is_missing_from(actual: list[Mapping], mapping: KnownMapping) -> bool:
    """A list that ends before the mapping proves nothing, since its thread may have exited."""
    following = next((other for other in actual if other.end > mapping.start), None)
    return following is not None and following.start >= mapping.end


def _is_in_place(pid: int, mapping: KnownMapping) -> bool:
    """Whether /proc has that mapping. One look-up costs far less than a large process's list."""
    try:
        name = os.readlink(b"/proc/%d/map_files/%x-%x" % (pid, mapping.start, mapping.end))
    except OSError:
        return False
    return name.removesuffix(procfs.DELETED) == mapping.name.removesuffix(procfs.DELETED)
