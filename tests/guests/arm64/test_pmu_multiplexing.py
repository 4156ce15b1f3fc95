"""Sampling beside other users of the PMU's seven counters. A cycle takes a nanosecond."""

import shlex

import pytest

from tests.support.command import Opctl

pytestmark = pytest.mark.timeout(900)

SECONDS = 3
CYCLES = SECONDS * 10**9
# A rotation that begins takes a pass to be believed, and one that ends a pass to be noticed.
TOLERANCE = 0.1


@pytest.fixture
def work(steps):
    return [steps, str(CYCLES // 2)]


@pytest.fixture
def sampled(in_guest, steps, share, tmp_path):
    """Call it with each job's command, for the live totals and the host's command for the store."""

    def sample(jobs, **options):
        copy = share / tmp_path.name
        options = {"image": steps, "frequency": 1000} | options
        rows = in_guest("sample_jobs", jobs=jobs, copy=str(copy), **options)
        return {row["job"]: row["value"] for row in rows}, Opctl(copy)

    return sample


def cycles_by_job(cli):
    return {row["job"]: row["events"] for row in cli.json("report", "--by", "job")["rows"]}


@pytest.mark.parametrize(
    "options",
    [{}, {"cgroup": "/system.slice", "callgraph": "dwarf"}],
    ids=["cpus", "cgroup with stacks"],
)
def test_rotated_job_is_scaled_and_the_next_is_not(sampled, rival, work, options):
    live, cli = sampled({"1": [rival, "cpu", "13", *work], "2": work}, **options)

    assert cycles_by_job(cli) == live
    assert live["1"] == pytest.approx(CYCLES, rel=TOLERANCE)
    assert live["2"] == pytest.approx(CYCLES, rel=0.02)
    seconds = [job["cpu_seconds"] for job in cli.json("jobs")["jobs"]]
    assert seconds == pytest.approx([SECONDS, SECONDS], rel=TOLERANCE)
    assert "while their event was multiplexed" in cli("report", "--job", "1")


@pytest.mark.parametrize("is_parallel", [False, True], ids=["next", "on the same cpu"])
def test_time_behind_pinned_events_goes_to_no_other_job(sampled, rival, work, is_parallel):
    live, cli = sampled({"1": [rival, "pinned", "7", *work], "2": work}, is_parallel=is_parallel)

    assert "1" not in live
    # After each switch, the kernel gives the counter back only at its next rotation.
    assert (0 if is_parallel else 0.98 * CYCLES) < live["2"] < 1.05 * CYCLES
    off_ns = cli.json("report")["accounting"]["off_counter_ms"] * 10**6
    assert live["2"] + off_ns == pytest.approx(2 * CYCLES, rel=TOLERANCE)


def test_jobs_that_share_a_rotated_cpu_are_both_scaled(sampled, rival, work):
    live, _ = sampled({"1": [rival, "cpu", "13", *work], "2": work}, is_parallel=True)

    assert live == pytest.approx({"1": CYCLES, "2": CYCLES}, rel=TOLERANCE)


def test_users_recording_of_a_group_is_scaled_and_has_the_ipc(arm64, rival, work, share, tmp_path):
    store, copy = f"/tmp/{tmp_path.name}", share / tmp_path.name
    record = "record", "--session-dir", store, "--timeout", "120", "--callgraph", "none"
    events = "--event", "{cycles,instructions}:500000"
    as_user = "import os, sys; os.setuid(61001); os.execvp(sys.argv[1], sys.argv[1:])"
    line = ["python3", "-m", "opctl", *record, *events, "--", rival, "task", "10", *work]
    arm64.run("echo 1 > /proc/sys/kernel/perf_event_paranoid; chmod 1777 /tmp")
    arm64.run(f"cp {rival} {work[0]} /tmp")  # The user cannot enter the shared folder.
    line = [
        f"/tmp/{word.rpartition('/')[2]}" if word in (rival, work[0]) else word for word in line
    ]

    arm64.run(shlex.join(["python3", "-c", as_user, *line]))

    arm64.run(shlex.join(["cp", "-r", store, str(copy)]))
    report = Opctl(copy).json("report", "--by", "symbol", "--limit", "1")
    cycles, instructions = report["rows"]
    assert cycles["samples"] < 0.75 * CYCLES / 500_000
    assert cycles["events"] == pytest.approx(CYCLES, rel=0.03)
    assert instructions["metrics"] == {"ipc": pytest.approx(0.5, rel=0.05)}
    assert report["accounting"]["multiplexed"] >= 0.9 * cycles["samples"]
