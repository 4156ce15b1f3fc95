"""Sends the daemon's log to standard error, to journald or to a file in the store.

One thread writes it, and no other waits for that thread, because journald can stall and the store
can hang. Messages that come too fast are dropped, and their number is logged.
"""

import contextlib
import logging
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable

from opcore.store.floor import Disk
from opcore.store.folder import Folder
from opctld.journald import Journald
from opctld.token_bucket import TokenBucket

LOG_FILE = "opctld.log"
# Messages a second, and in a burst. Each level has its own, so chatter cannot crowd out an error.
RATE, BURST = 10, 100
MAX_WAITING = 256
_MAX_BYTES = 1024 * 1024
_MAX_BYTES_NEAR_FLOOR = 8 * 1024
_FLUSH_SECONDS = 2.0
_SUMMARY_SECONDS = 1.0

Write = Callable[[logging.LogRecord], None]


def fields(kind: str, **values: object) -> dict[str, object]:
    """Return the `extra` of a message, which journald stores as OPCTL_KIND and the like."""
    return {"fields": {"kind": kind, **values}}


class BackgroundHandler(logging.Handler):
    """A handler that passes records to `write` on a thread of its own, at a bounded rate."""

    def __init__(self, write: Write) -> None:
        super().__init__()
        self._write = write
        self._buckets: dict[int, TokenBucket] = {}
        self._queue: queue.SimpleQueue[logging.LogRecord | threading.Event] = queue.SimpleQueue()
        self._dropped = self._reported = 0
        self._reported_at = time.monotonic()
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        bucket = self._buckets.setdefault(record.levelno, TokenBucket(RATE, BURST))
        now = time.monotonic()
        room = MAX_WAITING if record.levelno >= logging.ERROR else MAX_WAITING // 2
        if bucket.ready_at > now or self._queue.qsize() >= room:
            self._dropped += 1
            return
        bucket.take(now)
        try:
            # Format it now: the arguments may change, and a traceback would keep objects alive.
            record.msg, record.args, record.exc_info = self.format(record), None, None
        except Exception:
            self._dropped += 1
        else:
            self._queue.put(record)

    def flush(self) -> None:
        """Wait until the queued records are written, for two seconds at most."""
        written = threading.Event()
        self._queue.put(written)
        written.wait(_FLUSH_SECONDS)

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))
        timeout = None
        while True:
            try:
                item = self._queue.get(timeout=timeout)
            except queue.Empty:
                item = None
            if isinstance(item, logging.LogRecord):
                self._try_to_write(item)
            is_awaited = isinstance(item, threading.Event)
            if is_awaited or time.monotonic() >= self._reported_at + _SUMMARY_SECONDS:
                self._report_dropped()
            if isinstance(item, threading.Event):
                item.set()
            # Records are dropped only soon after one that was queued, so an idle log can sleep.
            timeout = _SUMMARY_SECONDS if item else None

    def _report_dropped(self) -> None:
        if count := self._dropped - self._reported:
            self._reported, self._reported_at = self._reported + count, time.monotonic()
            message = f"{count} messages were left out: they came too fast for the log"
            record = logging.LogRecord(__name__, logging.WARNING, __file__, 0, message, None, None)
            vars(record).update(fields("left-out", count=count))
            self._try_to_write(record)

    def _try_to_write(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A full disk must not stop the daemon.
            self._write(record)


def log_to_stderr() -> None:
    _install(lambda record: _write_line(f"opctld: {record.getMessage()}"))


def log_to_journal() -> None:
    _install(Journald().write)


def log_to_file(root: Folder) -> None:
    """Log to the store's log file. Standard error goes there too, for a crash's traceback."""
    descriptor = root.open(LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, sys.stderr.fileno())
    os.close(descriptor)
    formatter = logging.Formatter()

    def write(record: logging.LogRecord) -> None:
        # Empty the file when it is full, since any user can cause a warning.
        size = os.fstat(sys.stderr.fileno()).st_size
        if size > _MAX_BYTES or (size > _MAX_BYTES_NEAR_FLOOR and _is_near_floor()):
            os.ftruncate(sys.stderr.fileno(), 0)
        _write_line(f"{formatter.formatTime(record)} {record.levelname} {record.getMessage()}")

    _install(write)


def set_verbose(is_verbose: bool) -> None:
    for package in ("opctld", "opcollect"):
        logging.getLogger(package).setLevel(logging.DEBUG if is_verbose else logging.INFO)


def flush() -> None:
    """Wait for the queued messages, which os._exit would lose."""
    for handler in logging.getLogger().handlers:
        handler.flush()


def _install(write: Write) -> None:
    logging.basicConfig(
        level=logging.INFO, format="%(message)s", handlers=[BackgroundHandler(write)]
    )


def _is_near_floor() -> bool:
    return Disk.of(os.fstatvfs(sys.stderr.fileno())).spare.bytes < 0


def _write_line(text: str) -> None:
    # Not through sys.stderr: a write that hangs there holds a lock that other threads need.
    os.write(sys.stderr.fileno(), f"{text}\n".encode(errors="backslashreplace"))
