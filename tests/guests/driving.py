"""Drives opctl and the test's module in a guest."""

import json
import shlex
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from tests.support.checks import assert_share
from tests.support.command import OPCTL, Opctl

FREQUENCY = 1000
BUSY_US = 2_000_000
# A quarter of the samples due in that time. On a busy host, the timer misses half its ticks.
ENOUGH = BUSY_US * FREQUENCY // 10**6 // 4


class GuestOpctl:
    """The installed `opctl` command in a guest, bound to one session directory there."""

    def __init__(self, guest, share, session_dir="/var/lib/opctl"):
        self._guest = guest
        self._share = share
        self.session_dir = session_dir
        self._seen = Counter()

    def __call__(self, command, *arguments):
        line = [OPCTL, command, "--session-dir", self.session_dir, *arguments]
        return self._guest.run(shlex.join(map(str, line)))

    def control(self, command, *arguments):
        """Run a control command, with the timeout that an emulated CPU on a busy host needs."""
        return self(command, "--timeout", 200, *arguments)

    def start(self, *arguments):
        """Sample kernel mode alone, as reading the symbols of programs takes minutes here."""
        self.control("start", "--event", "cpu-clock:k", "--frequency", FREQUENCY, *arguments)

    def symbols(self):
        """Return the samples by image and symbol, from a report run in the guest."""
        counts = Counter()
        for row in json.loads(self("report", "--json", "--by", "image,symbol"))["rows"]:
            counts[row["image"], row["symbol"]] += row["samples"]
        return counts

    def copy_out(self):
        """Returns the host's command for a copy of the store, where reports are quick."""
        copy = Path(tempfile.mkdtemp(dir=self._share), "store")
        self._guest.run(shlex.join(["cp", "-r", str(self.session_dir), str(copy)]))
        print((copy / "opctld.log").read_text())
        return Opctl(copy)

    def new_samples(self):
        """Dump, and return the samples since the last call by image and symbol."""
        self.control("dump")
        before, self._seen = self._seen, self.copy_out().stored("image,symbol")
        return self._seen - before


def load(guest, module, *parameters):
    """Insert a module, and return its address."""
    guest.run(shlex.join(["/run/busybox", "insmod", str(module), *parameters]))
    return int(guest.run(f"cat /sys/module/{module.stem}/sections/.text"), 16)


def load_at(guest, module, address):
    """Load a module at `address`. The kernel may free that place only at a later unload."""
    for _ in range(20):
        if load(guest, module) == address:
            return
        unload(guest, module)
    pytest.fail(f"the kernel never put {module.name} at {address:#x}")


def burn(guest, module, timer="timer"):
    """Have the module spend BUSY_US in that kind of timer."""
    guest.run(f"echo {BUSY_US} > /sys/module/{module.stem}/parameters/{timer}_us")
    wait_until_burnt(guest, module, timer)


def wait_until_burnt(guest, module, timer="timer"):
    parameter = f"/sys/module/{module.stem}/parameters/{timer}_us"
    guest.run(f"while read left < {parameter}; [ $left -gt 0 ]; do sleep 1; done")


def unload(guest, module):
    guest.run(f"/run/busybox rmmod {module.stem}")


def assert_split(counts, image, prefix):
    """Assert that the module's two functions have their names, and a split of 3:1."""
    hot, cold = counts[image, f"{prefix}_hot"], counts[image, f"{prefix}_cold"]
    assert_share(hot, hot + cold, 0.75, at_least=ENOUGH)
