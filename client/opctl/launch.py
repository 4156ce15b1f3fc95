"""Starts an opctld process, hands it its first request, and finds the cause if it crashes."""

import contextlib
import errno
import os
import subprocess
from collections.abc import Sequence
from typing import Any

from opcore.connection import Connection
from opcore.errors import DaemonEnded, OpctlError
from opcore.helper import Helper, HelperDied, last_line

Launched = tuple[dict[str, Any], Connection, "subprocess.Popen[bytes]"]

_LOG_FILE = "opctld.log"
_UNEXPECTED = "the daemon failed: "  # The daemon's reply to a request that raised a stray error.
_MAX_LOG_BYTES = 64 * 1024
_EXAMINATION_SECONDS = 10.0


def launch(request: dict[str, Any], deadline: float, flags: Sequence[str]) -> Launched:
    """Start a daemon, and return the request's result, the connection and the process.

    A recording's daemon ends when that connection closes.
    """
    session_dir = dict(flag.partition("=")[::2] for flag in flags).get("--session-dir")
    log_size = _log_size(session_dir)
    try:
        return _start(request, deadline, flags)
    except HelperDied as crash:
        symptom = crash.last_words or _logged_exception(session_dir, log_size) or crash.message
    except OpctlError as error:
        # Descriptors can run out anywhere, and then whatever was being opened gets the blame.
        is_out_of_descriptors = error.message.endswith(os.strerror(errno.EMFILE))
        if not (is_out_of_descriptors or error.message.startswith(_UNEXPECTED)):
            raise
        symptom = error.message.removeprefix(_UNEXPECTED)
    except OSError as error:
        symptom = error.strerror or str(error)
    raise _diagnose(symptom, session_dir)


def _start(request: dict[str, Any], deadline: float, flags: Sequence[str]) -> Launched:
    daemon = Helper("opctld", "--launched", *flags)
    try:
        connection = Connection(daemon.socket)
        return connection.call(request, deadline), connection, daemon.process
    except DaemonEnded:
        raise daemon.death() from None
    except BaseException:
        daemon.death()
        raise


def _diagnose(symptom: str, session_dir: str | None) -> OpctlError:
    from opctl.examination import examine  # Only failures pay for this import.

    for finding in examine(session_dir, _EXAMINATION_SECONDS):
        if finding.status == "failed":
            return finding.error()
    hint = "nothing that `opctl doctor` tries explains it; try again, and report it if it recurs"
    if symptom.endswith(os.strerror(errno.EMFILE)):
        hint = "raise the hard limit on descriptors (ulimit -Hn)"
    elif "can't start new thread" in symptom:
        hint = "raise the hard limits on processes and memory (ulimit -Hu, ulimit -Hv)"
    return OpctlError(f"opctld could not start: {symptom}", hint)


def _log_size(session_dir: str | None) -> int:
    with contextlib.suppress(OSError):
        return os.lstat(f"{session_dir}/{_LOG_FILE}").st_size if session_dir else 0
    return 0


def _logged_exception(session_dir: str | None, start: int) -> str | None:
    """Return the exception logged after `start`. A daemon logs there once it has its directory."""
    if session_dir is None:
        return None
    try:
        log = os.open(f"{session_dir}/{_LOG_FILE}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            written = os.pread(log, _MAX_LOG_BYTES, start)
        finally:
            os.close(log)
    except OSError:
        return None
    return last_line(written) if b"Traceback" in written else None
