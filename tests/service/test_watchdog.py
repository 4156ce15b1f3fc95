"""The watchdog, the status line and the journal, when something stalls."""

import contextlib
import ctypes
import os
import sys
import time
from pathlib import Path

import pytest

from opctld import logs
from tests.support.checks import assert_balanced, assert_share, wait_until
from tests.support.command import OPCTL

pytestmark = pytest.mark.needs_perf

# Long enough for a loaded machine. The daemon reports four times in it.
WATCHDOG_SECONDS = 4
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_FOR_THREADS = 17, 0x4206, 0x4207, 0x40000000
ASK_OFTEN = """
import opctl, sys
client = opctl.Client()
for serial in range(int(sys.argv[1])):
    client.counters(pid=serial + 1)
"""


@contextlib.contextmanager
def frozen(daemon, thread_name):
    """Stop one thread and let the others run, as only a debugger can."""
    tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
    thread = min(int(t.name) for t in tasks if (t / "comm").read_text() == f"{thread_name}\n")
    libc = ctypes.CDLL(None, use_errno=True)
    for request in (PTRACE_SEIZE, PTRACE_INTERRUPT):
        assert libc.ptrace(request, thread, None, None) == 0, os.strerror(ctypes.get_errno())
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        if libc.ptrace(PTRACE_DETACH, thread, None, None) != 0:
            os.waitpid(thread, WAIT_FOR_THREADS)  # It was killed, and its tracer must reap it.


def wait_for_feedings(node, count):
    seen = set()
    wait_until(lambda: seen.add(node.show("WatchdogTimestampMonotonic")) or len(seen) > count)


@pytest.fixture
def watched(node):
    node.override(f"WatchdogSec={WATCHDOG_SECONDS}", "RestartSec=0", "LimitCORE=0")
    return node


def test_stuck_drain_gets_the_daemon_restarted(watched):
    watched(OPCTL, "start")
    watched("/opt/spin")
    watched(OPCTL, "dump")
    dumped = watched.stored("symbol")["hot"]

    with frozen(watched.process(), "opctld-drain"):
        wait_until(lambda: "Watchdog timeout" in watched("journalctl", "-u", "opctld"))

    wait_until(lambda: watched.show("NRestarts") == "1" and watched.show("SubState") == "running")
    assert watched.stored("symbol")["hot"] == dumped > 0
    assert "Fatal Python error: Aborted" in watched("journalctl", "-u", "opctld")


def test_daemon_that_is_stopped_or_waits_for_its_store_is_not_restarted(watched):
    watched(OPCTL, "start", "--flush-interval", "1d")
    watched("/opt/spin")
    watched(OPCTL, "stop")
    with frozen(watched.process(), "opctld-control"):  # The thread that writes the store
        wait_for_feedings(watched, 5)

    assert watched.show("NRestarts") == "0"
    assert watched.show("StatusText") == "Stopped"


def test_stalled_journal_costs_no_sample_and_no_restart(watched):
    watched(OPCTL, "start", "--verbose", "--flush-interval", "100ms")
    journald = watched.process("systemd-journald.service")
    journald.suspend()
    try:
        fill = (
            "import socket\n"
            "while socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)"
            ".sendto(b'MESSAGE=filler', '/run/systemd/journal/socket'): pass"
        )
        assert "BlockingIOError" in watched.attempt(sys.executable, "-c", fill).stderr
        watched(sys.executable, "-c", ASK_OFTEN, 2 * logs.MAX_WAITING)
        watched("/opt/spin", 1)
        watched(OPCTL, "dump")
        wait_for_feedings(watched, 2)
        samples = watched.status()["samples"]
    finally:
        journald.resume()

    assert_balanced(samples)
    assert (samples["lost"], samples["dropped"], watched.show("NRestarts")) == (0, 0, "0")
    symbols = watched.stored("symbol")
    assert_share(symbols["hot"], symbols["hot"] + symbols["cold"], 0.75)
    assert wait_until(lambda: watched.logged("left-out"))


def test_verbose_messages_have_fields_and_a_bounded_rate(node):
    node(OPCTL, "start")
    node(OPCTL, "dump")
    began = time.monotonic()
    node(OPCTL, "start", "--verbose")
    node("/opt/spin")
    node(OPCTL, "dump")
    node(sys.executable, "-c", ASK_OFTEN, 3000)
    node("systemctl", "stop", "opctld")
    allowed = logs.BURST + logs.RATE * (time.monotonic() - began)
    node("journalctl", "--sync")

    commands = node.logged("command")
    assert [entry["OPCTL_COMMAND"] for entry in commands[:2]] == ["dump", "counters"]
    assert (commands[0]["PRIORITY"], commands[0]["_SYSTEMD_UNIT"]) == ("7", "opctld.service")
    assert "/opt/spin" in [entry["OPCTL_IMAGE"] for entry in node.logged("image")]
    assert int(node.logged("flush")[0]["OPCTL_SAMPLES"]) > 0
    assert len(commands) <= allowed
    left_out = sum(int(entry["OPCTL_COUNT"]) for entry in node.logged("left-out"))
    assert len(commands) + left_out >= 3001
    assert node.logged("stopped")
