"""Keeps the drain's image filter in step with symlinks and globs, whose meaning can change."""

import os
import threading
import time
from collections.abc import Callable

from opcollect.drain.files import Files
from opcore import patterns
from opctld.resolve.worker_pool import FLUSH_IDLE_SECONDS, WorkerPool

# Looking again may take this share of a CPU at most, however wide a glob is.
_MAX_CPU_SHARE = 0.01


class ImageFilter:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._workers = WorkerPool("filter", timeout_seconds=5, idle_seconds=FLUSH_IDLE_SECONDS)
        self._lock = threading.Lock()
        self._spellings: dict[str, set[str]] = {}
        self._matched: set[str] = set()
        self._next_refresh_at = 0.0

    def set_entries(self, entries: tuple[str, ...]) -> None:
        with self._lock:
            if entries == tuple(self._spellings):
                return
            self._matched = set(entries) & self._matched_entries()
            self._spellings = {entry: self._spellings.get(entry, {entry}) for entry in entries}
            self._publish()
        self._workers.submit(entries, self._expand)
        self._workers.wait()

    def refresh(self, then: Callable[[], None] | None = None) -> None:
        """Look at the file system again, in the background."""
        entries = tuple(self._spellings)
        if entries and time.monotonic() >= self._next_refresh_at:
            self._workers.submit(entries, self._expand)
            if then:
                self._workers.submit(entries, then)
        elif then:
            then()

    def wait(self) -> None:
        self._workers.wait()

    def unmatched(self) -> list[str]:
        """Return the entries that no process has mapped since they were given."""
        with self._lock:
            matched = self._matched_entries()
            return [entry for entry in self._spellings if entry not in matched]

    def _expand(self) -> None:
        cpu_before = time.thread_time()
        expanded = {entry: patterns.expand(entry) for entry in self._spellings}
        cpu_seconds = time.thread_time() - cpu_before
        self._next_refresh_at = (
            time.monotonic() + (cpu_seconds > 0.001) * cpu_seconds / _MAX_CPU_SHARE
        )
        with self._lock:
            if expanded.keys() != self._spellings.keys():
                return
            # A symlink's earlier targets stay listed, since they may still be running.
            grown = {entry: expanded[entry] | known for entry, known in self._spellings.items()}
            if grown != self._spellings:
                self._matched = self._matched_entries()
                self._spellings = grown
                self._publish()

    def _matched_entries(self) -> set[str]:
        matched = set(map(os.fsdecode, self._files.matched()))
        return self._matched | {
            entry for entry, known in self._spellings.items() if known & matched
        }

    def _publish(self) -> None:
        self._files.set_filter(
            (os.fsencode(spelling), patterns.is_glob(spelling))
            for spelling in set().union(*self._spellings.values())
        )
