"""Thread names in what the real perf has recorded."""

import sys

import pytest

import opctl
from tests.support.perfdata import record

pytestmark = pytest.mark.needs_perf
PROGRAM = """
import threading, time
def work(name):
    with open("/proc/thread-self/comm", "w") as comm:
        comm.write(name)
    end = time.thread_time() + 0.05
    while time.thread_time() < end:
        sum(range(1000))
thread = threading.Thread(target=lambda: (work("reader"), work("writer")))
thread.start()
thread.join()
"""


def test_thread_that_renames_itself_has_its_samples_under_each_name(cli, scratch):
    data = record(scratch, [sys.executable, "-S", "-c", PROGRAM])

    cli("import", data, "--separate", "thread")

    rows = opctl.load(cli.session_dir).rows("thread,thread_name")
    by_name = {row["thread_name"]: row for row in rows}
    assert by_name["reader"]["thread"] == by_name["writer"]["thread"]
    assert min(by_name[name]["samples"] for name in ("reader", "writer")) > 100  # of 200
