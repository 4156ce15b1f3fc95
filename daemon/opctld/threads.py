"""Starts the daemon's long-lived threads, and holds the loops of the two smallest."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Callable
from typing import NoReturn

from opcore.store import leases
from opcore.store.leases import Lease
from opctld import alignment, logs
from opctld.control.profiler import Profiler
from opctld.server.control_thread import ControlThread

log = logging.getLogger(__name__)

_POLL_SECONDS = 1


def start(name: str, work: Callable[[], NoReturn]) -> None:
    """Run `work` on a new thread. If it fails, the whole daemon exits."""

    def run() -> None:
        # Signals must reach the main thread, or its wait for clients would go on.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))
        with contextlib.suppress(OSError), open("/proc/thread-self/comm", "w") as comm:
            comm.write(f"opctld-{name}")  # For `top -H`.
        try:
            work()
        except BaseException:
            # A daemon without this thread would look healthy while it stores nothing.
            log.exception("the %s thread failed", name)
            logs.flush()
            os._exit(1)

    threading.Thread(target=run, name=name, daemon=True).start()


def renew_lease(lease: Lease) -> NoReturn:
    while True:
        alignment.sleep_to_next(leases.RENEWAL_SECONDS)
        lease.renew()


def watch_signals(profiler: Profiler, control: ControlThread) -> NoReturn:
    """Act on two of the signals that a private daemon has blocked.

    SIGIO says that the command has moved to another CPU. SIGTERM says that SIGKILL may follow, so
    from then on the samples are flushed every second.
    """
    expects_kill = False
    while True:
        received = signal.sigtimedwait((signal.SIGIO, signal.SIGTERM), _POLL_SECONDS)
        expects_kill |= bool(received and received.si_signo == signal.SIGTERM)
        # With no signal too, since a short visit to another CPU raises none.
        control.call(profiler.collector.follow_affinity)
        if expects_kill:
            control.call(profiler.flush_periodically)
