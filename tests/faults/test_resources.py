"""The kernel's side runs short or changes: ring space, locked memory, descriptors and CPUs."""

import errno
import mmap
import os
import shutil
from pathlib import Path

import psutil
import pytest

from opcollect.events.event import parse_event
from opcollect.perf import probes, refusals, syscalls
from opcollect.perf.cpus import online_cpus
from opcollect.perf.rings import EventSpec, RingSet, Target
from opcore.errors import OpctlError
from tests.support.checks import assert_balanced, assert_refused, wait_until
from tests.support.command import OPCTL, unprivileged
from tests.support.programs import inside, run, waiting

pytestmark = pytest.mark.needs_perf

CPU = max(os.sched_getaffinity(0))
# Of the workload `faults`.
FAULTS, PERIOD = 20_000, 100
needs_lock_limit = pytest.mark.skipif(
    refusals.sysctl("perf_event_paranoid") not in (0, 1, 2)
    or refusals.sysctl("perf_event_mlock_kb") > 1024,
    reason="needs a kernel that lets ordinary users sample, with the usual limit on their rings",
)


def ring_sizes(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines if line.endswith("[perf_event]"))
    return [int(end, 16) - int(start, 16) - mmap.PAGESIZE for start, end in spans]


@pytest.mark.parametrize("is_last_word", [False, True], ids=["sampling goes on", "then a stop"])
def test_overflow_of_a_ring_is_counted_to_the_sample(cli, cgroup, faults, is_last_word):
    """The kernel reports a loss only with the next record, so one before a stop has no report."""
    if is_last_word and not probes.supports("read_lost"):
        pytest.skip("this kernel cannot be asked for its losses")
    options = "--event", f"page-faults:{PERIOD}", "--cgroup", cgroup, "--image", "all"
    daemon = cli.start(*options, "--buffer-size", mmap.PAGESIZE)
    # Twice what the ring holds, at 40 bytes a sample.
    runs = 1 + 2 * mmap.PAGESIZE // 40 // (FAULTS // PERIOD)

    daemon.suspend()
    for _ in range(runs):
        run("taskset", "-c", CPU, *inside(cgroup, faults))
    daemon.resume()
    if not is_last_word:
        cli("dump")
        run("taskset", "-c", CPU, *inside(cgroup, faults))
        runs += 1
    cli("stop")

    status = cli.client.status()
    samples = status["samples"]
    assert_balanced(samples)
    assert min(samples["lost"], samples["stored"]) > 0
    # Starting a program takes up to 200 faults more.
    assert 0 <= samples["received"] + samples["lost"] - runs * FAULTS // PERIOD <= 2 * runs
    report = cli.json("report")
    assert (report["total"], report["accounting"]["lost"]) == (samples["stored"], samples["lost"])
    assert "--buffer-size" in cli("report")


def test_descriptors_stay_flat_over_many_binaries_and_restarts(cli, scratch, spin):
    limit = 256 + 4 * max(os.cpu_count() - 8, 0)
    daemon = cli.start("--keep", "none", prefix=["prlimit", f"--nofile={limit}"])
    run(spin, 0.01)
    cli.client.dump()
    before = daemon.num_fds()
    programs = [shutil.copy(spin, scratch / f"spin-{number}") for number in range(2000)]

    for first in range(0, len(programs), 400):
        batch = programs[first : first + 400]
        run("sh", "-c", "for program; do $program 0.001; done", "sh", *batch)
        for _ in range(10):
            cli.client.stop()
            cli.client.start()

    # An inspector for another owner of files may have stayed.
    wait_until(lambda: daemon.num_fds() <= before + 2)
    status = cli.client.status()
    assert not status["reasons"].get("unknown_file_gone")
    assert status["samples"]["dropped"] == 0
    assert len(cli.stored("image").keys() & set(map(str, programs))) > 0.95 * len(programs)


def test_limit_on_descriptors_that_is_too_low_to_start(cli, spin):
    result = cli.attempt("start", "--image", spin, prefix=["prlimit", "--nofile=16"])

    assert_refused(result, 1, "ulimit", "16")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a CPU to leave out")
def test_cpu_that_returns_unannounced_is_picked_up(cli, scratch, spin):
    """The daemon sees a stand-in for the list of online CPUs, which first lacks the lowest."""
    away, there = min(os.sched_getaffinity(0)), CPU
    online = scratch / "online"
    online.write_text(",".join(str(cpu) for cpu in online_cpus() if cpu != away))
    script = 'mount --bind "$0" /sys/devices/system/cpu/online && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", script, online]
    daemon = cli.start("--separate", "cpu", "--flush-interval", "1s", prefix=prefix)
    for cpu in (away, there):
        run("taskset", "-c", cpu, spin, 0.1)
    before = cli.dumped("cpu")
    assert set(before) == {there}

    rings_a_cpu = len(ring_sizes(daemon.pid)) // (len(online_cpus()) - 1)
    with open(online, "a") as file:
        file.write(f",{away}")
    wait_until(lambda: len(ring_sizes(daemon.pid)) >= rings_a_cpu * len(online_cpus()))
    cli.client.dump()
    run("taskset", "-c", away, spin, 0.2)

    found = cli.dumped("cpu,symbol")
    assert found[away, "hot"] > found[away, "cold"] > 0
    assert cli.stored("cpu")[there] == before[there]


@needs_lock_limit
def test_rings_shrink_to_the_memory_that_may_be_locked(cli, scratch, spin, unused_uid):
    os.chown(scratch, unused_uid, unused_uid)
    record = OPCTL, "record", "--session-dir", cli.session_dir, "--event", "page-faults:1,cpu-clock"

    with waiting(
        "prlimit", "--memlock=0", *unprivileged(unused_uid), *record, "--", spin, 0.3, "wait"
    ) as process:
        sizes = [
            n for child in psutil.Process(process.pid).children() for n in ring_sizes(child.pid)
        ]
        process.finish()

    assert len(sizes) == 3 * len(online_cpus())
    assert max(sizes) < 1024**2  # An event with no known rate asks for that much.
    assert cli.stored("symbol", event="cpu-clock:u")["hot"] > 100


@needs_lock_limit
def test_rings_of_a_given_size_that_cannot_be_locked_name_the_limit(cli, scratch, unused_uid):
    os.chown(scratch, unused_uid, unused_uid)
    prefix = ["prlimit", "--memlock=65536", *unprivileged(unused_uid)]

    result = cli.attempt("record", "--buffer-size", "16M", "--", "true", prefix=prefix)

    assert_refused(result, 1, "--buffer-size", "RLIMIT_MEMLOCK", "now 64", "perf_event_mlock_kb")


def test_cgroup_that_perf_events_cannot_see_is_not_blamed_on_the_event(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOENT, "as on a system that has never enabled a controller")

    monkeypatch.setattr(syscalls, "perf_event_open", refuse)
    specs = [EventSpec(parse_event("page-faults", 100))]

    with pytest.raises(OpctlError, match="cannot see") as refusal:
        RingSet(specs, [Target(CPU, cgroup_descriptor=0)], mmap.PAGESIZE, mmap.PAGESIZE)

    assert "cgroup.subtree_control" in refusal.value.hint
