"""Where the daemon's messages go."""

import logging
import os
import sys

from opcore.store.folder import Folder

LOG_FILE = "opctld.log"
_MAX_BYTES = 1024 * 1024


class _BoundedHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Starts the file afresh when it is full, since any user can cause a warning."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if os.fstat(self.stream.fileno()).st_size > _MAX_BYTES:
                os.ftruncate(self.stream.fileno(), 0)
        except OSError:
            return
        super().emit(record)


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format="opctld: %(message)s")


def log_to_file(root: Folder) -> None:
    """Standard error goes there too, so that a crash leaves its traceback."""
    descriptor = root.open(LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, sys.stderr.fileno())
    os.close(descriptor)
    logging.raiseExceptions = False  # A full disk must not stop the daemon.
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(levelname)s %(message)s",
        handlers=[_BoundedHandler()],
    )
