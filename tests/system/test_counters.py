"""Live counters, from sampling and in counting mode."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import opctl
from opcollect.perf import cgroups
from opcollect.sampling import moves
from opcore.store import access, layout
from tests.support.checks import assert_refused, wait_until
from tests.support.command import ALICE, BOB, Daemon, as_user
from tests.support.programs import compile_c, inside, run, waiting

pytestmark = pytest.mark.needs_perf
FAULTS = 5000  # for each thread and line of the workload `paced`


@pytest.fixture(scope="module")
def paced(public):
    return compile_c(public / "paced", "paced.c", "-pthread")


def row_of(cli, event="page-faults", **query):
    rows = [row for row in cli.client.counters(**query)["rows"] if row["event"] == event]
    assert len(rows) <= 1
    return rows[0] if rows else None


def count(cli, *options, events="page-faults"):
    cli("start", "--count", events, *options)
    return Daemon(cli.client.status()["pid"])


def attached(cli, process):
    return wait_until(lambda: row_of(cli, pid=process.pid))


def perf_descriptors(daemon):
    links = (str(link.resolve()) for link in Path(f"/proc/{daemon.pid}/fd").iterdir())
    return sum("perf_event" in link for link in links)


def test_estimates_are_current_without_a_dump_and_equal_what_is_stored(cli, spin):
    cli.start("--flush-interval", "1h")
    with waiting(spin, 0.2, "wait") as first, waiting(spin, 0.1, "wait") as second:
        values = []
        for process in (first, second, first):
            process.step()
            values.append(row_of(cli, "cpu-clock", image=spin)["value"])
        own = row_of(cli, "cpu-clock", pid=second.pid)

    assert values[0] > 0.15e9
    assert min(values[1] - values[0], values[2] - values[1]) > 0.075e9
    assert (own["pid"], own["app"], own["exact"]) == (second.pid, str(spin), False)
    assert 0.075e9 < own["value"] < values[0]
    assert cli.stored("app") == {}
    cli("stop")
    (row,) = cli.json("counters")["rows"]
    assert row["value"] == cli.json("report", "--by", "app")["rows"][0]["events"]
    assert f"~{row['value']:,}" in cli("counters")


def test_estimates_by_cgroup(cli, cgroup, spin, faults):
    cli.start()
    run(*inside(cgroup / "step", spin, 0.3))
    run(faults)

    for name in (cgroup, f"/{cgroup.name}/step"):
        assert row_of(cli, "cpu-clock", cgroup=name)["app"] == str(spin)
    assert cli.client.counters(cgroup=f"/{cgroup.name}/ste")["rows"] == []


def test_interval_prints_one_object_a_line(cli):
    cli.start()

    lines = cli("counters", "--json", "--interval", "20ms", "--iterations", "3").splitlines()

    times = [json.loads(line)["time"] for line in lines]
    assert len(set(times)) == 3
    assert times == sorted(times)


@pytest.mark.parametrize("daemon_first", [True, False])
def test_counting_follows_threads_and_keeps_totals_after_the_exit(cli, paced, daemon_first):
    began = time.time()
    if daemon_first:
        count(cli, "--image", paced)
    with waiting(paced, 4) as process:
        daemon = count(cli, "--image", paced)
        attached(cli, process)
        while_attached = perf_descriptors(daemon)
        process.step()
        assert row_of(cli, image=paced)["value"] == pytest.approx(4 * FAULTS, rel=0.01)
        process.finish()
    wait_until(lambda: perf_descriptors(daemon) < while_attached)

    row = row_of(cli)

    assert row["value"] == pytest.approx(8 * FAULTS, rel=0.01)
    assert row["value"] == row_of(cli, pid=process.pid)["value"]
    assert (row["app"], row["exact"], row["processes"], row["missed"]) == (str(paced), False, 1, 0)
    assert began <= row["since"] <= time.time()
    status = cli.json("status")
    assert (status["events"], status["counted"]) == ([], ["page-faults"])
    assert status["samples"]["received"] == 0


@pytest.mark.parametrize("how", ["fork", "exec"])
def test_other_programs_that_it_runs_are_not_its_counts(cli, paced, faults, how):
    count(cli, "--image", paced)
    with waiting(paced, 1) as process:
        attached(cli, process)
        process.step()
        process.finish(f"{how} {faults}")

    assert FAULTS <= row_of(cli)["value"] < 1.1 * FAULTS


def test_every_process_is_either_counted_or_missed(cli, scratch):
    brief = shutil.copy("/bin/true", scratch / "brief")
    daemon = count(cli, "--image", brief)
    daemon.suspend()
    run("sh", "-c", f"for i in $(seq 20); do {brief}; done")
    daemon.resume()
    run("sh", "-c", f"for i in $(seq 200); do {brief}; done")
    cli("stop")

    row = row_of(cli)

    assert row["missed"] >= 20
    assert row["missed"] + row["processes"] == 220
    assert "processes missed" in cli("counters")


def test_cgroup_counts_are_exact_and_agree_with_perf_stat(cli, cgroup, faults):
    count(cli, "--cgroup", cgroup)
    perf = ["perf", "stat", "-x", ",", "-a", "-e", "page-faults", "-G", cgroup.name, "--"]
    result = subprocess.run(
        [*perf, *inside(cgroup / "step", faults)], capture_output=True, text=True
    )

    row = row_of(cli, cgroup=cgroup)

    assert row["value"] == pytest.approx(int(result.stderr.partition(",")[0]), rel=0.01)
    assert row["value"] >= 20000
    assert (row["exact"], row["app"], row["cgroup"]) == (True, None, f"/{cgroup.name}")


def test_cgroup_is_exact_only_without_a_gap_and_other_events_start_afresh(cli, cgroup, faults):
    count(cli, "--cgroup", cgroup / "step", "--flush-interval", "100ms")
    run(*inside(cgroup / "step", faults))
    cli("start", "--slice", "5s")
    assert row_of(cli)["exact"]
    (cgroup / "step").rmdir()
    (cgroup / "step").mkdir()
    wait_until(lambda: not row_of(cli)["exact"])
    run(*inside(cgroup / "step", faults))
    assert row_of(cli)["value"] == pytest.approx(40000, rel=0.02)
    assert "cannot be taken apart" in cli("counters", "--image", faults)

    cli("start", "--count", "page-faults,task-clock")

    assert (row_of(cli)["value"], row_of(cli)["exact"]) == (0, True)
    with (
        access.open_for_reading(str(cli.session_dir)) as root,
        layout.open_session(root, "current") as session,
    ):
        entries = layout.read_journal(session).entries
    (row,) = [entry for entry in entries if entry.kind == "counts"][-1].rows
    assert row["value"] == pytest.approx(40000, rel=0.02)


def test_image_and_cgroup_together(cli, cgroup, paced):
    count(cli, "--image", paced, "--cgroup", cgroup)
    with waiting(paced, 2) as outsider, waiting(*inside(cgroup / "step", paced, 1)) as process:
        attached(cli, process)
        outsider.step()
        process.step()

        assert row_of(cli, cgroup=cgroup)["value"] == pytest.approx(FAULTS, rel=0.02)
        assert row_of(cli)["processes"] == 1


def test_counts_follow_a_change_of_owner(cli, family):
    count(cli, "--image", family, events="task-clock")
    with waiting(family, "setuid", ALICE) as process:
        wait_until(lambda: row_of(cli, "task-clock"))
        process.finish()

    (own,) = as_user(ALICE, opctl.Client(cli.session_dir).counters)["rows"]

    assert 0 < own["value"] < 0.6 * row_of(cli, "task-clock")["value"]


def test_process_with_too_many_threads_is_missed_and_the_daemon_goes_on(cli, family):
    with waiting(family, "threads"):
        events = (
            "cs,faults,migrations,task-clock,minor-faults,major-faults,cpu-clock,alignment-faults"
        )
        limit = 60 + 2 * psutil.cpu_count()
        if limit // 2 >= 5 * 8:
            pytest.skip("with this many CPUs, the daemon's own descriptors leave room for them all")
        cli("start", "--image", family, "--count", events, prefix=["prlimit", f"--nofile={limit}"])

        assert (row_of(cli)["processes"], row_of(cli)["missed"]) == (0, 1)
        assert "too many threads" in cli("status")


def test_counting_beside_sampling_and_across_a_stop(cli, paced):
    daemon = cli.start("--count", "page-faults")
    with waiting(paced, 1) as process:
        attached(cli, process)
        process.step()
        cli("stop")
        # Only those for process records remain, and those for moves between cgroups.
        has_moves = not cgroups.samples_tell_all() and moves.find_tracepoint() is not None
        assert perf_descriptors(daemon) == psutil.cpu_count() * (1 + has_moves)
        process.step()
        cli("start")
        process.step()

        cli("start", "--flush-interval", "20s")

        for row in (row_of(cli), row_of(cli, pid=process.pid)):
            assert (row["value"], row["processes"]) == (pytest.approx(2 * FAULTS, rel=0.01), 1)
    assert row_of(cli, "cpu-clock")["source"] == "sampling"
    assert cli.dumped("app")[str(paced)] > 0


@pytest.mark.parametrize(
    ("options", "phrase"),
    [(["--count", "page-fault"], "page-faults"), (["--count", "cs", "--cpu", "0"], "--cpu all")],
)
def test_bad_count_changes_nothing(cli, paced, options, phrase):
    count(cli, "--image", paced)

    assert_refused(cli.attempt("start", *options), 2, phrase)
    assert cli.json("status")["counted"] == ["page-faults"]


def test_ordinary_user_counts_their_own_programs_alone(cli, scratch, paced):
    programs = {uid: shutil.copy(paced, scratch / f"of-{uid}") for uid in (ALICE, BOB)}
    cli.start("--count", "page-faults")
    for uid, program in programs.items():
        with waiting(program, 4, user=uid, group=uid, extra_groups=[]) as process:
            attached(cli, process)
            process.step()
    client = opctl.Client(cli.session_dir)

    own, others = as_user(ALICE, lambda: (client.counters(), client.counters(pid=process.pid)))

    found = {(row["app"], row["source"]) for row in own["rows"]}
    assert found == {(str(programs[ALICE]), source) for source in ("counting", "sampling")}
    assert others["rows"] == []
