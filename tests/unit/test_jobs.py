"""Which job and which rank a sample belongs to."""

import os
import pwd
import re
import shutil
import subprocess
import threading

import pytest

from opanalysis.dimensions import user_name
from opanalysis.load.job_archives import archives_folder
from opcollect.accounting.job_environment import facts_in
from opcollect.drain.processes import Wanted
from opcollect.sampling.moves import parse_format
from opcore import accounts, schedulers
from opcore.accounts import Account
from opcore.errors import UsageError
from opcore.jobs import check_id
from opcore.settings import Settings
from opctld.resolve import cgroup_resolver
from opctld.resolve.cgroup_resolver import CgroupResolver
from opctld.resolve.ranks import rank_in, read_rank
from tests.support.replay import SECOND, Machine, fork, launch, leave, lost, move, sample
from tests.support.replay import snapshot as snapshot_of

SLURM = "/system.slice/slurmstepd.scope"
DELEGATED = "/user.slice/user-1000.slice/user@1000.service"
FREEZER, MEMORY = 6, 4


@pytest.mark.parametrize(
    ("cgroup", "job"),
    [
        ("/system.slice/localhost_slurmstepd.scope/job_1/step_0/user/task_0", "1"),
        (f"{SLURM}/job_4711/step_batch/slurm", "4711"),
        (f"{SLURM}/sEKNKTV3WPV500/step_0", "sEKNKTV3WPV500"),
        ("/slurm_localhost/uid_0/job_1/step_0/task_0", "1"),
        ("/slurm/uid_1000/job_22", "22"),
        ("/pbs_jobs.service/jobid/815.head.example.org", "815"),
        ("/pbs_jobs.service/jobid/815[3].head", "815[3]"),
        ("/pbs_jobs.service/jobs/815.3", "815.3"),
        ("/pbs_jobs.service/jobs/9025.1/1", "9025"),
        ("/pbs_jobs.service/jobs/9025.11", "9025.11"),
        ("/pbspro.slice/pbspro-815.server.slice", "815"),
        (r"/pbspro.slice/pbspro-815\x5b3\x5d.head\x2d1.example.org.slice/child", "815[3]"),
        ("/slurm.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0", "sEKNKTV3WPV500"),
        ("/hpc.slice/hpc-jobs.slice/n1_slurmstepd.scope/job_12", "12"),
        ("/lsf/cluster1/job.99.1234.1700000000", "99"),
        ("/", None),
        (f"{SLURM}/system", None),
        ("/slurm/uid_1000", None),
        ("/slurm/uid_1000/job_22x", None),
        # What users can make: anything in their own slice, and perhaps folders in their own job.
        (f"{DELEGATED}/job_7", None),
        (f"{DELEGATED}/app.slice/imp-shell-0-fPY66riwfnP.service", None),
        (f"{DELEGATED}/a.slice/slurmstepd.scope/job_7", None),
        (f"{DELEGATED}{SLURM}/job_7", None),
        (f"{DELEGATED}/slurm/uid_0/job_7", None),
        (f"/system.slice/docker-1f.scope{SLURM}/job_7", None),
        (f"{SLURM}/job_1/step_0{SLURM}/job_7", "1"),
    ],
)
def test_job_is_read_from_the_cgroup(cgroup, job):
    assert schedulers.job_of(cgroup) == job


@pytest.mark.parametrize(
    ("cgroup", "job"),
    [
        ("/batch/run-12/task", "12"),
        ("/batch/run-12/run-13", "12"),
        (f"{DELEGATED}/run-13", None),
        ("/batch/run-..", None),
        ("/slurm/uid_0/job_3", "3"),
    ],
)
def test_even_a_loose_pattern_gives_users_no_say(cgroup, job):
    assert schedulers.job_of(cgroup, (r"/.*/run-(.*)",)) == job


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("job_pattern", value) for value in (r"job_(\d+)", "/job", "/(a)(b)", "/(", 7)],
        *[("job_archives", value) for value in ("/shared", "jobs/%u", "~bob/jobs", "", 7)],
        ("allow_pause", "users"),
    ],
)
def test_bad_setting_is_refused_with_a_cure(name, value):
    with pytest.raises(UsageError, match=f"^{name}: ") as caught:
        Settings.parse({name: value})
    assert caught.value.hint


@pytest.mark.parametrize("inner", ["", "/app.slice"])
def test_flux_jobs_count_under_the_account_that_flux_runs_as(tmp_path, monkeypatch, inner):
    def unit_of(uid):
        return f"/user.slice/user-{uid}.slice/user@{uid}.service{inner}"

    monkeypatch.setattr(schedulers, "_FLUX_FOLDER", tmp_path)
    flux, job = os.getuid(), "/imp-shell-450-fPY66riwfnP.service"
    site = (re.escape(unit_of(4000)) + r"/run-(\d+)",)

    assert schedulers.may_hold_jobs(unit_of(flux))
    assert schedulers.job_of(unit_of(flux) + job + "/inner") == "fPY66riwfnP"
    assert schedulers.job_of(unit_of(flux + 1) + job) is None
    assert not schedulers.may_hold_jobs(unit_of(4000))
    assert schedulers.may_hold_jobs(unit_of(4000), site)
    assert schedulers.job_of(unit_of(4000) + "/run-5", site) == "5"


@pytest.mark.parametrize(
    ("cgroup", "step"),
    [
        (f"{SLURM}/job_1/step_0/user/task_0", "0"),
        (f"{SLURM}/sEKNKTV3WPV500/step_batch/user/task_0/job_2/step_9", "batch"),
        ("/slurm/uid_7/job_1/step_2+1", "2+1"),
        (f"{SLURM}/job_1", None),
    ],
)
def test_step_is_read_from_the_cgroup(cgroup, step):
    assert schedulers.step_of(cgroup) == step


@pytest.mark.parametrize(
    ("job", "variables", "name"),
    [
        ("9", "SLURM_JOB_ID=9 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=3", "7_3"),
        ("9", "SLURM_JOB_ID=8 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=3", None),
        ("8", "SLURM_JOB_ID=7 SLURM_JOB_ID_PACK_GROUP_0=7 SLURM_JOB_ID_HET_GROUP_1=8", "7+1"),
        ("9", "SLURM_JOB_ID=9 SLURM_JOB_ID_HET_GROUP_0=7 SLURM_JOB_ID_HET_GROUP_1=8", None),
        ("815.3", "PBS_JOBID=815[2].head", "815[2]"),
        ("815", "PBS_JOBID=815.head", None),
        ("9", "SLURM_JOB_ID=9 SLURM_ARRAY_JOB_ID=../7 SLURM_ARRAY_TASK_ID=3", None),
    ],
)
def test_name_comes_from_the_schedulers_variables(job, variables, name):
    environment = b"".join(word.encode() + b"\0" for word in variables.split())

    assert facts_in(environment, job).get("name") == name


def test_archives_lie_in_a_folder_of_the_users_own():
    me = pwd.getpwuid(os.getuid())

    assert archives_folder("~/j", me.pw_uid, Account("x", "/x")) == f"{me.pw_dir}/j"
    assert archives_folder("/s/%u-%U", me.pw_uid) == f"/s/{me.pw_name}-{me.pw_uid}"
    with pytest.raises(UsageError):
        check_id("../7")


def test_name_service_that_hangs_is_waited_for_once(monkeypatch):
    monkeypatch.setattr(accounts, "_PATIENCE_SECONDS", 0.1)
    released = threading.Event()
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: released.wait() and {}[uid])
    try:
        assert archives_folder("~/%u", 70001, Account("x", "/home/x")) == "/home/x/x"
        monkeypatch.setattr(accounts, "_PATIENCE_SECONDS", 1000)
        assert user_name(70002) == "70002"
    finally:
        released.set()
    assert accounts.find_account(70002) is None


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("SLURM_PROCID=3 SLURM_STEP_ID=0", 3),
        ("SLURM_PROCID=0 SLURM_JOB_ID=9", None),
        ("SLURM_PROCID=1 SLURM_STEP_ID=0 OMPI_COMM_WORLD_RANK=17", 17),
        ("SLURM_PROCID=0 SLURM_STEP_ID=4294967290", None),
        ("SLURM_PROCID=1 SLURM_STEP_ID=0 PMIX_RANK=1 PMI_RANK=17", 17),
        ("PMI_RANK=0", 0),
        ("PMIX_RANK=5", 5),
        ("MY_PMI_RANK=1 A=PMI_RANK=2 PMI_RANK=-1 PMIX_RANK=99999999999 PMI_RANK=1x", None),
        ("", None),
    ],
)
def test_rank_comes_from_the_launchers_variables(variables, rank):
    assert rank_in(b"".join(word.encode() + b"\0" for word in variables.split())) == rank


@pytest.mark.parametrize(("name", "rank"), [("solver", 1), ("orted", None)])
def test_launchers_helper_is_no_rank_though_srun_numbers_it(tmp_path, name, rank):
    program = shutil.copy("/bin/sh", tmp_path / name)
    task = {"SLURM_PROCID": "1", "SLURM_STEP_ID": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program, "-c", "echo; read _"], env=task, **pipes) as process:
        process.stdout.readline()

        assert read_rank(process.pid) == rank


def test_tracepoints_fields_are_found_by_name():
    layout = [("int common_pid", 4), ("int dst_root", 8), ("int pid", 24)]
    layout.append(("__data_loc char[] dst_path", 28))
    lines = [f"\tfield:{field};\toffset:{at};\tsize:4;\tsigned:1;\n" for field, at in layout]

    assert parse_format("ID: 490\n" + "".join(lines)) == (490, 8, 24, 28)
    assert parse_format("ID: 490\n" + "".join(lines[:-1])) is None


class Node(Machine):
    def __init__(self):
        super().__init__(size=1 << 18)
        self.drain.sideband.moves.expect(0, 4, 8)
        self.cgroup_resolver = CgroupResolver(self.drain)
        self.drain.adopt(snapshot_of(1, 1, "/slurmd"))

    def by(self, label):
        """The offsets that were sampled, which the tests use as marks, by a label of the series."""
        series = self.series(SECOND)
        self.cgroup_resolver.catch_up()
        return {offset: label(one) for one in series for offset, _, _ in one.histogram.items()}

    def jobs(self):
        return self.by(lambda one: self.cgroup_resolver.of_sample(one.cgroup, one.membership).job)


def test_move_holds_from_its_moment_and_for_children_that_are_long_gone():
    node = Node()
    node.processes[0].write(fork(10, 7, 1), launch(40, 7, "/app"), fork(50, 8, 7), leave(60, 8))
    node.processes[1].write(
        move(20, 7, FREEZER, "/slurm/uid_5/job_3/step_0"),
        move(22, 7, MEMORY, "/a/longer/path/that/names/no/job"),
        move(70, 7, FREEZER, "/"),
    )
    moments = [(15, 7), (21, 7), (45, 7), (55, 8), (75, 7), (55, 1)]
    node.samples[0].write(*(sample(t, pid, 0x1000 + n) for n, (t, pid) in enumerate(moments)))

    assert node.jobs() == {0: None, 1: "3", 2: "3", 3: "3", 4: None, 5: None}


@pytest.mark.parametrize("fault", [lost(30, 1), move(30, 1, FREEZER, "/", path_at=999)])
def test_job_is_unknown_once_a_move_may_have_been_missed(fault):
    node = Node()
    node.processes[0].write(move(20, 1, FREEZER, "/slurm/uid_5/job_3"), fault)
    node.samples[0].write(sample(40, 1, 0x1001))

    assert list(node.jobs().values()) == [None]
    assert (1, Wanted.MAPS) in node.drain.processes.take_wanted()


def test_sleeping_process_keeps_its_job_while_many_others_move(monkeypatch):
    monkeypatch.setattr(cgroup_resolver, "_MAX_MEMBERSHIPS", 16)
    node = Node()
    node.processes[0].write(fork(5, 7, 1), move(6, 7, FREEZER, "/slurm/uid_5/job_3"))
    node.processes[0].write(*(move(10 + n, 1, FREEZER, f"/other/{n}") for n in range(100)))
    node.samples[0].write(sample(500, 7, 0x1001))

    assert node.jobs() == {1: "3"}


def test_samples_wait_for_their_rank_and_short_children_inherit_it():
    node = Node()
    node.drain.samples.configure(separate=["rank"])
    node.processes[0].write(fork(10, 7, 1), launch(20, 7, "/app"))
    node.samples[0].write(sample(30, 7, 0x1001))
    node.drain.drain(40, is_final=False)
    assert (node.counters(), node.drain.processes.take_wanted()) == ({}, [(7, Wanted.RANK)])

    node.drain.processes.confirm_rank(7, 15, 9)  # It was read before the exec.
    node.drain.processes.confirm_rank(7, 40, 0)
    node.processes[0].write(fork(50, 8, 7), launch(60, 8, "/helper"), leave(80, 8))
    node.samples[0].write(sample(70, 8, 0x1002), sample(70, 1, 0x1003))

    assert node.by(lambda series: series.rank) == {1: 0, 2: 0, 3: None}
