"""kill -9 at 100 seeded moments. Each is a call that changes the store, within an operation."""

import random
import shutil
import subprocess
import time
from collections import Counter
from typing import NamedTuple

import pytest

import opctl
from opanalysis.load.inventory import list_sessions
from opanalysis.load.verification import verify
from opcore.errors import DaemonEnded
from tests.faults.saboteur import NEVER, Sabotaged
from tests.support.command import ALICE
from tests.support.stores import MINUTE, counts, writing

pytestmark = pytest.mark.needs_perf

MOMENTS_EACH = 20
# The calls that decide an operation. It is killed at each and just after, and for the rest by lot.
TURNING_POINTS = {
    "dump": ["write /samples/current/journal"],
    "save": ["renameat /samples/saved-*"],
    "reset": ["renameat /samples/.discarded"],
    "compaction": ["renameat /samples/current/*.samples"],
    "start": ["renameat /state.json"],
}


class Moment(NamedTuple):
    """A point to kill at: `target` calls after the first that matches the glob `first`."""

    target: int
    first: str


class Trial:
    """Each operation runs under a plan, and returns the totals by session that it may leave.

    The last of them is the only one allowed if it was acknowledged.
    """

    def __init__(self, daemon, programs):
        self.daemon, self.client = daemon, daemon.cli.client
        self.session_dir = daemon.cli.session_dir
        self._programs = programs
        self._round = self.interruptions = 0
        self.is_acknowledged = False
        with writing(self.session_dir) as store:
            store.begin()
            store.flush(counts("/earlier", {1: 5}))
        self.client.save("earlier")
        self.totals = self.read_totals()
        daemon.launch()
        assert daemon.settled()
        self.settings = [self.client.start(slice="7s", separate="thread")["settings"]]
        daemon.kill()

    def read_totals(self):
        assert verify(str(self.session_dir)).problems == [], self.daemon.struck
        names = (session.name for session in list_sessions(str(self.session_dir)))
        return +Counter({name: opctl.load(self.session_dir, session=name).total for name in names})

    def restart(self):
        """Recovery must leave what readers saw before it, and the settings must be back."""
        self.daemon.launch()
        status = self.daemon.settled()
        assert status["state"] == "running"
        assert status["settings"] in self.settings
        assert status["store"]["problem"] is None
        assert self.read_totals() == self.totals
        assert not list(self.session_dir.rglob(".*")), "unfinished work was left for good"
        self.settings = [status["settings"]]

    def kill_in(self, operation, moment):
        self._round += 1
        self.is_acknowledged = False
        allowed = getattr(self, operation)(moment)
        self.interruptions += not self.is_acknowledged
        self.daemon.kill()
        self.totals = self.read_totals()
        assert self.totals in allowed[-1 if self.is_acknowledged else 0 :], self.daemon.struck

    def _sample(self):
        """Sample two programs of two owners, and return the totals that a flush would leave."""
        self.restart()
        for program, user in zip(self._programs, (0, ALICE), strict=True):
            subprocess.run([program, "0.01"], user=user, check=True)
        pending = self.daemon.pending()
        assert pending > 0
        return self.totals + Counter(current=pending)

    def _ask(self, moment, command):
        with self.daemon.armed(*moment):
            try:
                command()
                self.is_acknowledged = True
            except DaemonEnded:
                assert self.daemon.struck

    def dump(self, moment):
        flushed = self._sample()
        self._ask(moment, self.client.dump)
        return [self.totals, flushed]

    def save(self, moment):
        flushed, name = self._sample(), f"saved-{self._round}"
        self._ask(moment, lambda: self.client.save(name))
        return [self.totals, flushed, +Counter({**flushed, name: flushed["current"], "current": 0})]

    def reset(self, moment):
        flushed = self._sample()
        self._ask(moment, self.client.reset)
        return [self.totals, flushed, +Counter({**flushed, "current": 0})]

    def start(self, moment):
        self.restart()
        options = {"frequency": 100 + self._round}
        self.settings.append(self.settings[0] | options)
        # Not Client.start, which would answer the daemon's death by starting another.
        self._ask(moment, lambda: self.client._call({"command": "start", "options": options}))
        del self.settings[: self.is_acknowledged]
        return [self.totals]

    def compaction(self, moment):
        """Add slices that are days old, which the daemon merges into hours when it starts."""
        long_ago = (time.time_ns() // MINUTE - 3 * 24 * 60) * MINUTE
        with writing(self.session_dir) as store:
            for minute in range(3):
                place = {"offsets": {self._round: 1 + minute}, "start": long_ago + minute * MINUTE}
                series = counts("/a", **place) | counts("/b", **place, owner=ALICE)
                store.flush(series, at=time.time_ns())
        before = self.daemon.cli.stored("user,image,address")
        with self.daemon.armed(*moment):
            self.daemon.launch()
            self.is_acknowledged = bool(self.daemon.settled())
        assert self.is_acknowledged or self.daemon.struck
        assert self.daemon.cli.stored("user,image,address") == before, self.daemon.struck
        return [self.totals + Counter(current=12)]


@pytest.mark.parametrize("operation", TURNING_POINTS)
def test_kill_loses_nothing_acknowledged_and_counts_nothing_twice(
    cli, scratch, tmp_path, spin, operation
):
    chance = random.Random(operation)
    first = "openat64 /samples/*/.draft-*" if operation == "compaction" else "*"
    with Sabotaged(cli, tmp_path) as daemon:
        trial = Trial(daemon, [spin, shutil.copy(spin, scratch / "other")])
        for call in TURNING_POINTS[operation]:
            for distance in (0, 1):
                trial.kill_in(operation, Moment(distance, call))
                assert not trial.is_acknowledged, call
        moments = []
        while (wanted := MOMENTS_EACH - trial.interruptions) > 0:
            # With no moment left, an undisturbed run shows how many calls the operation makes.
            trial.kill_in(operation, Moment(moments.pop() if moments else NEVER, first))
            if trial.is_acknowledged and not moments:
                total = daemon.plan.calls
                assert total >= 4
                # One from each stretch, so that they reach from its first call to its last.
                moments = [int((n + chance.random()) * total / wanted) for n in range(wanted)]
                chance.shuffle(moments)
        trial.restart()
