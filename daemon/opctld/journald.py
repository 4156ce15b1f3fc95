"""Sends log records to systemd-journald, in its native protocol.

systemd.journal.send is not used, because it holds the GIL while it waits. A stalled journald would
then stop every Python thread of the daemon, and not only the one that writes the log.
"""

import logging
import os
import socket
import struct
import syslog
from collections.abc import Iterator

SOCKET = "/run/systemd/journal/socket"
_MAX_FIELD_BYTES = 16 * 1024  # So that a record always fits in one datagram.
_PRIORITIES = {
    logging.DEBUG: syslog.LOG_DEBUG,
    logging.INFO: syslog.LOG_INFO,
    logging.WARNING: syslog.LOG_WARNING,
    logging.ERROR: syslog.LOG_ERR,
}


def takes_stderr() -> bool:
    """Whether standard error goes to journald. If the unit sends it elsewhere, the log follows."""
    try:
        status = os.fstat(2)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


class Journald:
    def __init__(self, path: str = SOCKET) -> None:
        self._path = path
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)

    def write(self, record: logging.LogRecord) -> None:
        # Each value has a length prefix, so a newline in a file's name cannot start another field.
        datagram = b""
        for name, value in _fields(record):
            data = str(value).encode(errors="backslashreplace")[:_MAX_FIELD_BYTES]
            datagram += b"%s\n%s%s\n" % (name.encode(), struct.pack("<Q", len(data)), data)
        self._socket.sendto(datagram, self._path)


def _fields(record: logging.LogRecord) -> Iterator[tuple[str, object]]:
    yield "MESSAGE", record.getMessage()
    yield "PRIORITY", _PRIORITIES.get(record.levelno, syslog.LOG_CRIT)
    yield "SYSLOG_IDENTIFIER", "opctld"
    yield "CODE_FILE", record.pathname
    yield "CODE_LINE", record.lineno
    yield "CODE_FUNC", record.funcName
    for name, value in getattr(record, "fields", {}).items():
        if value is not None:
            yield f"OPCTL_{name.upper()}", value
