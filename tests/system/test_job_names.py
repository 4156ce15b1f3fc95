"""A real daemon and its epilog, with jobs that are laid out as Slurm's are.

tests/guests/test_slurm.py has Slurm itself.
"""

import os
import stat
import sys
import time

import pytest

import opctl
from opcollect.accounting.job_environment import read_facts
from tests.support.checks import assert_refused, wait_until
from tests.support.command import ALICE, BOB, OPCTL
from tests.support.jobs import scheduler_in
from tests.support.programs import inside, run, waiting
from tests.support.users import User

pytestmark = pytest.mark.needs_perf

SLUID = "sEKNKTV3WPV500"
PROJECT_GID = 61777
# As slurmstepd does, it makes its child the owner's, also in /proc, some time before the exec.
SLOW_LAUNCHER = """
import ctypes, os, pathlib, sys
if os.fork():
    sys.exit(os.wait()[1])
pathlib.Path(sys.argv[1], "cgroup.procs").write_text("0")
os.setuid(int(sys.argv[2]))
ctypes.CDLL(None).prctl(4, 1)  # PR_SET_DUMPABLE
input("ready\\n")
array = {"SLURM_JOB_ID": "9", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}
os.execve("/bin/sh", ["sh", "-c", "echo ready; read line"], array)
"""


@pytest.fixture
def scheduler(scratch):
    with scheduler_in("v2", scratch.name) as made:
        yield made


def as_owner(uid, *command, groups=(), **variables):
    """Return a command line that runs as a job's task does, with just these variables."""
    assignments = (f"{name}={value}" for name, value in variables.items())
    listed = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    # No program of the owner's may have root's variables, or the daemon could read those.
    ids = f"--reuid={uid}", f"--regid={uid}", listed
    return "env", "-i", *assignments, "setpriv", *ids, *command


def is_running(cli):
    return any(row["is_running"] for row in cli.json("jobs")["jobs"])


def titled(title):
    """The title comes after the daemon's first reading of the job."""
    return "bash", "-c", f"sleep 0.2; exec -a '{title}' sh -c 'echo ready; read line'"


def test_job_in_a_cgroup_named_by_sluid_goes_by_its_number(cli, scheduler, spin, scratch):
    pattern = rf"/{scheduler.folder.name}/(s\w{{13}})"
    cli.start("--job-pattern", pattern, "--job-archives", f"{scratch}/%U")
    (scratch / str(ALICE)).mkdir()
    os.chown(scratch / str(ALICE), ALICE, ALICE)
    step = scheduler.cgroup(f"{SLUID}/step_0")
    with waiting(*inside(step, *titled("slurmstepd: [4711.0]"))):
        run(*inside(step, *as_owner(ALICE, spin, 0.3)))
        for name in (4711, SLUID):
            assert {row["job"] for row in cli.json("counters", "--job", name)["rows"]} == {"4711"}
    forged = scheduler.cgroup("s0000000000001/step_0")
    with waiting(*as_owner(BOB, *titled("slurmstepd: [4711.0]"))) as impostor:
        (forged / "cgroup.procs").write_text(str(impostor.pid))
        run(*inside(forged, *as_owner(BOB, spin, 0.1)))
    scheduler.remove(SLUID)

    cli("handover", "--job", 4711, "--user", ALICE)

    assert cli.stored("step,user").keys() == {
        ("4711.0", str(ALICE)),
        ("s0000000000001.0", str(BOB)),
    }
    (archive,) = scratch.glob(f"{ALICE}/4711/*.tar.zst")
    assert opctl.load(archive=archive).total == cli.stored("job", job=SLUID)["4711"]


def test_number_that_comes_again_is_another_job_to_all(cli, scheduler, spin, scratch):
    def run_job(uid, seconds, started):
        slurm = {"SLURM_JOB_ID": 7, "SLURM_JOB_START_TIME": started}
        run(*inside(scheduler.cgroup("job_7"), *as_owner(uid, spin, seconds, **slurm)))
        scheduler.remove("job_7")
        wait_until(lambda: cli.client.dump() is None or not is_running(cli))

    cli.start(*scheduler.options, "--slice", "1s")
    run_job(ALICE, 1.2, 1700000001)
    run_job(BOB, 0.4, 1700000002)
    alice, bob = (User(uid, scratch, cli.session_dir) for uid in (ALICE, BOB))

    rows = cli.json("jobs")["jobs"]
    assert [(row["job"], row["uid"]) for row in rows] == [("7", ALICE), ("7", BOB)]
    by_user = cli.stored("user")
    assert [row["samples"] for row in rows] == [by_user[str(ALICE)], by_user[str(BOB)]]
    assert cli.stored("user", job=7).keys() == {str(BOB)}
    for user, row in zip((alice, bob), rows, strict=True):
        result = user.attempt("summary", "--job", 7)
        assert (result.returncode, "used again" in result.stderr) == (0, False)
        (own,) = user.json("jobs")["jobs"]
        assert (own["uid"], own["elapsed_seconds"]) == (user.uid, row["elapsed_seconds"])


def test_next_job_of_a_number_leaves_an_archive_that_was_written_in_its_first_slice(
    cli, scheduler, spin, scratch
):
    home = User(ALICE, scratch).home

    def run_job(started):
        slurm = {"SLURM_JOB_ID": 7, "SLURM_JOB_START_TIME": started, "HOME": home}
        run(*inside(scheduler.cgroup("job_7"), *as_owner(ALICE, spin, 0.4, **slurm)))
        scheduler.remove("job_7")
        wait_until(lambda: cli.client.dump() is None or not is_running(cli))
        return opctl.load(cli.session_dir, job="7")

    cli.start(*scheduler.options, "--slice", "4s")
    first = run_job(1700000001)
    cli("handover", "--job", 7, "--user", ALICE)
    (archive,) = home.glob(".opctl/jobs/7/*.tar.zst")
    last_end_ns = max(one.start_ns + one.duration_ns for one in first.series)
    wait_until(lambda: time.time_ns() > last_end_ns)
    second = run_job(1700000002)
    (record,) = second.coverage.records_of("7")
    os.utime(archive, ns=(record.start_ns - 1,) * 2)  # Its epilog was slow.

    cli("handover", "--job", 7, "--user", ALICE, "--since", f"@{record.start_ns // 10**9}")

    totals = [opctl.load(archive=path).total for path in archive.parent.glob("*.tar.zst")]
    assert sorted(totals) == sorted([first.total, second.total])


@pytest.mark.parametrize(("squeue_says", "name"), [("9 7_3", "7_3"), ("9 9", "9")])
def test_owner_whom_no_name_service_knows_gets_the_archive_under_its_true_name(
    cli, scheduler, spin, scratch, squeue_says, name
):
    """Their home is reached only through a group. The job may have inherited its variables."""
    project = scratch / "project"
    project.mkdir(0o710)
    os.chown(project, 0, PROJECT_GID)
    home = User(ALICE, project).home
    (scratch / "squeue").write_text(f"#!/bin/sh\necho {squeue_says}\n")
    (scratch / "squeue").chmod(0o755)
    cli.start(*scheduler.options)
    array = {"SLURM_JOB_ID": 9, "SLURM_ARRAY_JOB_ID": 7, "SLURM_ARRAY_TASK_ID": 3}
    task = as_owner(ALICE, spin, 0.3, groups=[PROJECT_GID], HOME=home, **array)
    run(*inside(scheduler.cgroup("job_9"), *task))
    # The next job has no environment, as after `srun --export=NONE`.
    run(*inside(scheduler.cgroup("job_10"), *as_owner(ALICE, spin, 0.2, groups=[PROJECT_GID])))
    scheduler.remove("job_9")

    for job in (9, 10):
        path = "env", f"PATH={scratch}:{os.environ['PATH']}"
        result = cli.attempt("handover", "--job", job, "--user", ALICE, prefix=path)
        assert (result.returncode, result.stderr) == (0, "")

    assert [row["job"] for row in cli.json("jobs")["jobs"]] == [name, "10"]
    (archive,) = home.glob(f".opctl/jobs/{name}/*.tar.zst")
    assert (archive.stat().st_uid, stat.S_IMODE(archive.stat().st_mode)) == (ALICE, 0o600)
    (record,) = opctl.load(archive=archive).coverage.records_of("9")
    assert (record.home, record.groups) == (None, None)
    # A login node has the accounts, and no store.
    project.chmod(0o711)
    (scratch / "passwd").write_text(f"alice:x:{ALICE}:{ALICE}::{home}:\n")
    alice = User(ALICE, project, scratch / "nowhere", {"/etc/passwd": scratch / "passwd"})
    assert [row["job"] for row in alice.json("jobs")["jobs"]] == [name, "10"]
    assert alice.json("summary", "--job", name)["job_id"] == "9"
    if name == "9":
        assert_refused(alice.run(OPCTL, "summary", "--job", "7_3"), 1, "has no profile")
    else:
        assert alice.json("summary", "--job", "7_*,9")["job"] == "7_3"


def test_name_that_another_user_claims_still_gives_its_owner_their_counters(
    cli, scheduler, spin, scratch
):
    cli.start(*scheduler.options)

    def task(uid, job):
        array = {"SLURM_JOB_ID": job, "SLURM_ARRAY_JOB_ID": 7, "SLURM_ARRAY_TASK_ID": 3}
        script = "sh", "-c", f"{spin} 0.3 >/dev/null; echo ready; read line"
        return waiting(*inside(scheduler.cgroup(f"job_{job}"), *as_owner(uid, *script, **array)))

    with task(ALICE, 9), task(BOB, 10):
        cli.client.dump()
        for uid, job in ((ALICE, "9"), (BOB, "10")):
            user = User(uid, scratch, cli.session_dir)
            assert {row["job"] for row in user.json("counters", "--job", "7_3")["rows"]} == {job}
            assert user.json("summary", "--job", "7_*")["job_id"] == job
        for command in ("counters", "pause"):
            assert_refused(cli.attempt(command, "--job", "7_3"), 2, "several jobs go by 7_3: 10, 9")


def test_account_has_no_id_that_a_setuid_or_setgid_program_gave():
    def process(*ids):
        return waiting("setpriv", *ids, "--clear-groups", "sh", "-pc", "echo ready; read line")

    with process(f"--reuid={ALICE}", f"--rgid={ALICE}", f"--egid={PROJECT_GID}") as setgid:
        assert read_facts(setgid.pid, "7", ALICE)["gid"] == ALICE
    with process(f"--ruid={ALICE}", "--regid=0") as setuid, pytest.raises(ProcessLookupError):
        read_facts(setuid.pid, "7", ALICE)


def test_task_has_its_name_though_its_launcher_is_slow_to_exec(cli, scheduler):
    cli.start(*scheduler.options)
    step = scheduler.cgroup("job_9")
    launcher = "env", "HOME=/root", sys.executable, "-c", SLOW_LAUNCHER, step, ALICE

    def listed():
        cli.client.dump()
        return [(row["job"], row["user"]) for row in cli.json("jobs")["jobs"]]

    with waiting(*launcher) as task:
        wait_until(lambda: listed() == [("9", str(ALICE))])
        task.step()
        wait_until(lambda: listed() == [("7_3", str(ALICE))])
        task.finish()
