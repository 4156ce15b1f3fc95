"""Talks to systemd: takes the start socket, and sends readiness, status and watchdog pings."""

import contextlib
import faulthandler
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from opcore.errors import OpctlError
from opcore.text import describe_event, printable
from opctld import alignment

_FIRST_PASSED_DESCRIPTOR = 3
_STATUS_SECONDS = 5.0
_STUCK_SECONDS = 2.0  # Twice the longest wait between the drain's passes.


def is_started_by_systemd() -> bool:
    return bool(os.environ.get("NOTIFY_SOCKET"))


class Manager:
    """The service manager, as the daemon sees it.

    `client` is the connection that was waiting on the start socket when the daemon began, if any.
    """

    def __init__(self) -> None:
        # Accept the client before anything can fail, even the import of systemd-python. If it were
        # left waiting, it would get no explanation, and systemd would start the daemon endlessly.
        self.start_socket: socket.socket | None = None
        self.client: socket.socket | None = None
        self.is_attached = self.is_ready = False
        self._notify: Callable[[str], object] = lambda _: None
        if os.environ.get("LISTEN_PID") == str(os.getpid()):
            self.start_socket = socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)
            self.start_socket.set_inheritable(False)
            self.start_socket.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                self.client = self.start_socket.accept()[0]

    def attach(self) -> None:
        """Load sd_notify. Until then, no message reaches systemd."""
        try:
            from systemd.daemon import notify
        except ImportError as error:
            raise OpctlError(
                f"systemd started the daemon, but opctl's `systemd` extra is missing: {error}",
                hint="install libsystemd-dev (or systemd-devel) and pkg-config, "
                f"then run: {sys.executable} -m pip install systemd-python",
            ) from error
        self._notify, self.is_attached = notify, True
        faulthandler.enable()  # The watchdog's SIGABRT then logs where each thread was.

    def ready(self, status: dict[str, Any]) -> None:
        self.is_ready = True
        self._send(f"READY=1\nSTATUS={status_line(status)}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def ended(self, error: OpctlError | None) -> None:
        self._send(f"STATUS={printable(error.message) if error else 'Shut down'}")

    def watch(self, passes: Callable[[], int], status: Callable[[], dict[str, Any]]) -> NoReturn:
        """Ping the watchdog as long as the drain makes passes, and update the status line.

        A store that hangs does not stop the pings: a restart would lose the samples held in memory.
        """
        watchdog_seconds = _watchdog_seconds()
        interval = min(_STATUS_SECONDS, (watchdog_seconds or float("inf")) / 4)
        seen, seen_at, shown = passes(), time.monotonic(), ""
        while True:
            alignment.sleep_to_next(interval)
            if (latest := passes()) != seen:
                seen, seen_at = latest, time.monotonic()
            if time.monotonic() > seen_at + _STUCK_SECONDS:
                line = "Stuck: the rings are not being read"
            else:
                if watchdog_seconds:
                    self._send("WATCHDOG=1")
                line = status_line(status())
            if line != shown:
                self._send(f"STATUS={line}")
                shown = line

    def _send(self, message: str) -> None:
        with contextlib.suppress(OSError):  # It fails for a moment while systemd re-executes.
            self._notify(message)


def status_line(status: dict[str, Any]) -> str:
    """Return the line for `systemctl status`. Anyone can read it, so it has no path or count."""
    doing = []
    if status["events"]:
        doing.append("sampling " + ", ".join(map(describe_event, status["events"])))
    if status["counted"]:
        doing.append("counting " + ", ".join(status["counted"]))
    line = " and ".join(doing) if status["state"] == "running" else status["state"]
    samples = status["samples"]
    if samples["dropped"] or samples["lost"]:
        line += "; some samples were lost"
    if status.get("store_error"):
        line += "; the store cannot be written"
    return printable(line[0].upper() + line[1:])


def _watchdog_seconds() -> float | None:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(microseconds) / 1e6 if is_ours and microseconds.isdecimal() else None
