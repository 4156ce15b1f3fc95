"""Jobs and ranks on the real kernel. tests/guests/test_slurm.py has a real scheduler."""

import os
import shutil
import stat
import time
from datetime import UTC, datetime

import pytest

import opctl
from opcollect import procfs
from tests.support.checks import assert_refused, assert_share, wait_until
from tests.support.command import ALICE, BOB, FREQUENCY, as_user, unprivileged
from tests.support.jobs import scheduler_in
from tests.support.programs import inside, run, waiting

pytestmark = pytest.mark.needs_perf


@pytest.fixture
def scheduler(request, scratch):
    version = getattr(request, "param", "v2")
    if version == "v1" and procfs.in_pid_namespace():
        pytest.skip("the kernel does not report moves between cgroups to a PID namespace")
    with scheduler_in(version, scratch.name) as made:
        yield made


either_version = pytest.mark.parametrize("scheduler", ["v2", "v1"], indirect=True)


def copy_of(spin, scratch, name):
    return str(shutil.copy(spin, scratch / name))


@either_version
def test_early_short_lived_and_moved_processes_land_in_their_jobs(cli, scheduler, spin, scratch):
    early, short, moved = (copy_of(spin, scratch, name) for name in ("early", "short", "moved"))
    with waiting(*inside(scheduler.cgroup("job_1/step_0"), early, 0.2, "wait")) as process:
        cli.start(*scheduler.options)
        process.finish()
    loop = f"for n in $(seq 50); do {short} 0.004; done"
    run(*inside(scheduler.cgroup("job_2/step_0"), "sh", "-c", loop))
    scheduler.remove("job_2")
    with waiting(moved, 0.2, "wait") as process:
        process.step()
        (scheduler.cgroup("job_3") / "cgroup.procs").write_text(str(process.pid))
        process.finish()

    live = cli.json("counters", "--job", "2,3")["rows"]
    stored = cli.dumped("app,job")
    assert stored.keys() == {(early, "1"), (short, "2"), (moved, None), (moved, "3")}
    assert_share(stored[moved, "3"], stored[moved, "3"] + stored[moved, None], 0.5)
    assert {(row["app"], row["job"]): row["samples"] for row in live} == {
        key: stored[key] for key in [(short, "2"), (moved, "3")]
    }
    assert cli.stored("cgroup", job=2).keys() == {f"/{scheduler.folder.name}/job_2/step_0"}


@either_version
def test_counted_process_follows_its_move_into_a_job(cli, scheduler, spin):
    cli("start", "--image", spin, "--count", "task-clock", *scheduler.options)
    with waiting(spin, 0.2, "wait") as process:
        process.step()
        (scheduler.cgroup("job_3") / "cgroup.procs").write_text(str(process.pid))
        wait_until(lambda: cli.client.counters(job=3)["rows"])
        process.finish()

    (in_job,), (whole,) = cli.client.counters(job=3)["rows"], cli.client.counters()["rows"]
    assert in_job["job"] == "3"
    # The event starts and stops a little inside the time that the program's own clock counts.
    assert 0.99 * 0.2e9 <= in_job["value"] < whole["value"]


@pytest.mark.parametrize("scheduler", ["v1"], indirect=True)
def test_without_the_tracepoint_a_move_is_found_in_proc(cli, scheduler, spin):
    hide = 'for d in tracing debug; do mount -t tmpfs none /sys/kernel/$d; done; exec "$@"'
    no_mounting = "setpriv", "--bounding-set=-sys_admin"
    cli.start(
        *scheduler.options, prefix=["unshare", "--mount", "sh", "-c", hide, "sh", *no_mounting]
    )
    with waiting(spin, 0.1, "wait") as process:
        process.step()
        (scheduler.cgroup("job_3") / "cgroup.procs").write_text(str(process.pid))
        wait_until(lambda: process.step() or cli.client.counters(job=3)["rows"])
        process.finish()

    assert cli.dumped("job").keys() == {None, "3"}


def test_cgroup_that_a_user_could_make_puts_nothing_into_a_job(cli, scheduler, spin):
    cli.start("--job-pattern", rf"/{scheduler.folder.name}/(?:.*/)?job_(\d+)")
    run(*inside(scheduler.cgroup(f"user@{BOB}.service/job_1"), spin, 0.1))
    run(*inside(scheduler.cgroup("job_2/job_1"), spin, 0.1))

    assert cli.dumped("job").keys() == {None, "2"}


def test_jobs_are_listed_and_each_is_handed_to_its_owner_alone(cli, scheduler, spin, scratch):
    shared = scratch / "shared"
    shared.mkdir()
    shared.chmod(0o1777)
    helper = copy_of(spin, scratch, "helper")
    cli.start(*scheduler.options, "--job-archives", f"{shared}/%U")
    run(*inside(scheduler.cgroup("job_9"), *unprivileged(ALICE), spin, 0.4))
    run(*inside(scheduler.cgroup("job_9"), helper, 0.1))
    run(*inside(scheduler.cgroup("job_10"), *unprivileged(BOB), helper, 0.1))
    run(*unprivileged(ALICE), helper, 0.1)

    cli("handover", "--job", 9, "--user", ALICE)
    unknown = cli.attempt("handover", "--job", 11, "--user", BOB)
    assert (unknown.returncode, "cgroup is not recognised" in unknown.stderr) == (0, True)

    first, second = cli.json("jobs")["jobs"]
    assert [(job["job"], job["uid"], job["app"]) for job in (first, second)] == [
        ("9", ALICE, str(spin)),
        ("10", BOB, helper),
    ]
    assert first["cpu_seconds"] == pytest.approx(first["samples"] / FREQUENCY)
    assert [line.split()[0] for line in cli("jobs").splitlines()] == ["job", "9", "10"]
    (archive,) = shared.rglob("*.zst")
    summary = archive.with_name("summary.txt")
    of_node = archive.with_name(f"{archive.name}.summary")
    assert {path for path in shared.rglob("*") if path.is_file()} == {archive, summary, of_node}
    assert "Job 9 of 61001: spin" in summary.read_text()
    assert archive == shared / f"{ALICE}/9/{os.uname().nodename}.tar.zst"
    for path, mode in ((archive, 0o600), (archive.parent, 0o700), (archive.parents[1], 0o700)):
        assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) == (ALICE, mode)
    (row,) = opctl.load(archive=archive).rows("app,job,user")
    assert (row["app"], row["job"], row["user"]) == (str(spin), "9", str(ALICE))
    assert row["samples"] == cli.stored("user", job=9)[str(ALICE)]
    assert opctl.load(archive=archive).rows("symbol")[0]["symbol"] == "hot"

    as_user(ALICE, (shared / str(BOB)).mkdir)
    as_user(ALICE, lambda: (shared / str(BOB)).chmod(0o777))
    assert_refused(cli.attempt("handover", "--job", 10, "--user", BOB), 1, f"uid {ALICE}")
    assert list(shared.rglob("*.zst")) == [archive]
    denied = cli.attempt("handover", "--job", 9, "--user", ALICE, prefix=unprivileged(BOB))
    assert_refused(denied, 1, "only root")


def test_job_that_spans_a_save_is_handed_over_whole(cli, scheduler, spin, scratch):
    cli.start(*scheduler.options, "--job-archives", f"{scratch}/%U")
    began = int(time.time())
    run(*inside(scheduler.cgroup("job_9"), spin, 0.1))
    cli.client.save("nightly")
    run(*inside(scheduler.cgroup("job_9"), spin, 0.1))

    since = datetime.fromtimestamp(began, UTC).isoformat()
    cli("handover", "--job", 9, "--user", "root", "--since", since)

    archive = scratch / f"0/9/{os.uname().nodename}.{began}.tar.zst"
    assert opctl.load(archive=archive).total == cli.stored("job", session="current,nightly")["9"]


def test_ranks_of_a_real_mpirun_are_told_apart_and_no_other_variable_is_stored(cli, spin, scratch):
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI's mpirun")
    programs = [copy_of(spin, scratch, f"rank{rank}") for rank in range(3)]
    cli.start("--separate", "rank")
    parts = [word for program in programs for word in (":", "-n", 1, program, 0.5)]
    options = "--allow-run-as-root", "--oversubscribe"
    run("mpirun", *options, *parts[1:], env=os.environ | {"SECRET": "swordfish"})
    run(spin, 0.1)

    stored = cli.dumped("app,rank")
    for rank, program in enumerate(programs):
        # On a busy machine, the first samples may be counted before the environment is read.
        assert stored.pop((program, rank)) > 2 * stored.pop((program, None), 0)
    assert stored.keys() == {(str(spin), None)}
    assert "swordfish" not in repr(opctl.load(cli.session_dir).series)
