"""The machine changes under a running daemon: CPUs come and go, the clock steps, events throttle.

Sampling every hundredth page fault gives counts that emulation cannot blur.
"""

import json
from dataclasses import replace

import pytest

import opctl
from tests.guests.driving import GuestOpctl
from tests.support.checks import assert_balanced, assert_share, wait_until
from tests.support.programs import compile_c, run

pytestmark = pytest.mark.timeout(900)

CGROUP = "/sys/fs/cgroup/work"
FAULTS, PERIOD = 20_000, 100
RATE_LIMIT = "/proc/sys/kernel/perf_event_max_sample_rate"
HOUR_NS = 3600 * 10**9


@pytest.fixture(scope="module")
def guest(boot_logged, machine, kernel):
    with boot_logged(replace(machine, cpus=2), kernel) as guest:
        # Until some controller is enabled, as systemd sees to, perf events cannot see a cgroup.
        guest.run(f"echo +pids > /sys/fs/cgroup/cgroup.subtree_control; mkdir {CGROUP}")
        yield guest


@pytest.fixture
def cli(guest, share, request):
    cli = GuestOpctl(guest, share, f"/var/lib/{request.function.__name__}")
    yield cli
    cli.control("shutdown")
    guest.run(f"echo 100000 > {RATE_LIMIT}")
    set_online(guest, True)


@pytest.fixture(scope="module")
def faults(share):
    return compile_c(share / "faults", "faults.c")


def start(cli, *arguments):
    """Start sampling, and return the daemon's pid."""
    cli.control("start", "--dependents", "none", *arguments)
    return status(cli)["pid"]


def status(cli):
    return json.loads(cli.control("status", "--json"))


def set_online(guest, is_online):
    guest.run(f"echo {is_online:d} > /sys/devices/system/cpu/cpu1/online")


def change_cpus(cli, guest, *states):
    for is_online in states:
        set_online(guest, is_online)
    cli.control("dump")  # It waits its turn behind the daemon's reopening.


def samples_in(store, program, function):
    """Count a function's samples by offset, since a slow inspector may give no names."""
    symbols = (line.split() for line in run("nm", "--print-size", program).splitlines())
    start, size = next((int(s[0], 16), int(s[1], 16)) for s in symbols if s[-1] == function)
    return sum(
        samples
        for series in opctl.load(store.session_dir, image=program, event="cpu-clock").series
        for offset, samples, _ in series.histogram.items()
        if start <= offset < start + size
    )


def step_clock(guest, hours):
    guest.run(f"date --set '{hours:+} hours'")


def test_cpu_that_is_offline_at_the_start_and_then_comes_and_goes(cli, guest, faults):
    def run_on(cpu):
        guest.run(f"taskset -c {cpu} sh -c 'echo $$ > {CGROUP}/cgroup.procs; exec {faults}'")

    set_online(guest, False)
    events = "--event", f"page-faults:{PERIOD}", "--count", "page-faults"
    start(cli, *events, "--cgroup", CGROUP, "--separate", "cpu", "--flush-interval", "1h")
    run_on(0)
    change_cpus(cli, guest, True)
    run_on(1)
    change_cpus(cli, guest, False)
    run_on(0)
    change_cpus(cli, guest, True, False, True, False, True)
    run_on(1)
    run_on(1)
    cli.control("dump")

    found = cli.copy_out().stored("cpu,image")
    assert found[0, str(faults)] == pytest.approx(2 * FAULTS / PERIOD, abs=2)
    assert found[1, str(faults)] == pytest.approx(3 * FAULTS / PERIOD, abs=3)
    rows = json.loads(cli("counters", "--json"))["rows"]
    (counted,) = (row for row in rows if row["source"] != "sampling")
    assert 5 * FAULTS <= counted["value"] < 5 * (FAULTS + 500)  # Starting takes some faults too.
    samples = status(cli)["samples"]
    assert_balanced(samples)
    assert samples["stored"] == found.total()


def test_throttling_is_reported_and_keeps_a_known_split(cli, guest, share):
    spin = compile_c(share / "spin", "spin.c", "-pie", "-fPIE")  # So addresses are offsets.
    start(cli, "--event", "cpu-clock,page-faults", "--frequency", 2000, "--image", spin)

    guest.run(f"echo 500 > {RATE_LIMIT}")  # As the kernel does itself, when interrupts are slow.
    guest.run(f"{spin} 4")
    change_cpus(cli, guest, False, True)

    now, store = status(cli), cli.copy_out()
    assert now["reasons"]["throttles"] > 0
    assert_balanced(now["samples"])
    assert "times throttled" in store("report")
    hot, cold = (samples_in(store, spin, function) for function in ("hot", "cold"))
    assert_share(hot, hot + cold, 0.75, at_least=300)
    # The kernel would refuse the old frequency now, and that must not end the sampling.
    assert now["state"] == "running"
    assert [event["frequency"] for event in now["events"]] == [2000, 500]


def test_clock_steps_cost_no_sample_and_no_name(cli, guest, share, faults):
    other = compile_c(share / "other-faults", "faults.c", "-Dtouch=other_touch")
    pid = start(cli, "--event", f"page-faults:{PERIOD}", "--image", "/run/app*", "--slice", "1s")

    def unwatched(script):
        """Run a script while the daemon is stopped, so that it sees the file only afterwards."""
        guest.run(f"kill -STOP {pid}; {script}; kill -CONT {pid}")
        cli.control("dump")

    guest.run(f"cp {faults} /run/app1")
    unwatched(f"taskset -c 0 /run/app1; cp {other} /run/app1; date --set '+5 hours'")
    guest.run(f"cp {faults} /run/app2")
    step_clock(guest, -10)
    unwatched("taskset -c 0 /run/app2")
    step_clock(guest, +5)
    cli.control("dump")
    guest.run("taskset -c 0 /run/app2")
    cli.control("stop")

    store = cli.copy_out()
    found = store.stored("app,symbol")
    assert found["/run/app2", "touch"] == pytest.approx(2 * FAULTS / PERIOD, abs=2)
    assert found["/run/app1", "other_touch"] == 0
    assert store.stored("app")["/run/app1"] == pytest.approx(FAULTS / PERIOD, abs=2)
    assert found.total() == status(cli)["samples"]["stored"]
    profile = opctl.load(store.session_dir)
    spans = profile.coverage.spans
    assert len(spans) == 4
    assert all(0 < span.end_ns - span.start_ns < HOUR_NS for span in spans)
    for series in profile.series:
        end_ns = series.start_ns + series.duration_ns
        assert any(span.start_ns < end_ns and series.start_ns < span.end_ns for span in spans)


def test_pid_filter_outlasts_a_clock_step_and_a_crash(cli, guest, faults):
    script = f"read line < /run/go; taskset -c 0 {faults}; touch /run/done"
    shell = int(guest.run(f"mkfifo /run/go; sh -c '{script}' > /dev/null 2>&1 & echo $!"))
    pid = start(cli, "--event", f"page-faults:{PERIOD}", "--pid", shell, "--image", faults)
    step_clock(guest, +1)
    guest.run(f"kill -KILL {pid}")
    wait_until(lambda: not guest.run(f"ls /proc/{pid}/fd || true"))

    cli.control("start")
    guest.run("echo > /run/go; until [ -e /run/done ]; do sleep 0.1; done")

    cli.control("dump")
    assert cli.copy_out().stored("image")[str(faults)] == pytest.approx(FAULTS / PERIOD, abs=2)
