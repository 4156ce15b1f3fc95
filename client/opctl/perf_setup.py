"""Prepares a command to open perf events in its own process."""

import os

from opcollect.events.event import DUMMY
from opcollect.perf import refusals, seccomp
from opcore.diagnosis import machine


def prepare_for_perf_events() -> None:
    """Call this before opening any event. It raises an error if that would kill the process."""
    if seccomp.is_fatal(lambda: refusals.refusal_of(DUMMY)):
        raise machine.SECCOMP.error()
    hide_libpfm_variables()


def hide_libpfm_variables() -> None:
    """Unset libpfm4's variables, so that a name means here what it means to the daemon.

    A measured command still gets them, with the rest of the original environment.
    """
    for name in [name for name in os.environ if name.startswith("LIBPFM_")]:
        del os.environ[name]
