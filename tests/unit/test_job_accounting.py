"""Reading cgroups of v1 and v2 from plain folders, and carrying a job's totals on."""

import os
import shutil
from collections import Counter
from unittest import mock

import pytest

from opcollect.accounting import process_totals
from opcollect.accounting.cgroup_totals import read_totals
from opcollect.accounting.process_totals import Process, ProcessTotals
from opcore.jobs import local_cluster
from opcore.schedulers import may_hold_jobs
from opcore.store.job_record import JobRecord
from opctld.flush.job_records import continued
from opctld.jobs.meter import Measurement, Meter

V2 = {
    "cpu.stat": "usage_usec 5\nuser_usec 4\n",
    "cpuset.cpus": "0-7\n",
    "cpuset.cpus.effective": "2-3\n",
    "memory.current": "1\n",
    "memory.peak": "30\n",
    "memory.max": "40\n",
    "memory.events": "oom 3\noom_kill 2\noom_group_kill 0\n",
}
V1 = {
    "cpu.stat": "nr_periods 0\n",
    "cpuacct.usage": "5000\n",
    "cpuset.cpus": "2-3\n",
    "memory.max_usage_in_bytes": "30\n",
    "memory.limit_in_bytes": "40\n",
    "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 0\n",
    "step/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
}
UNLIMITED = {
    "cpuset.cpus": "\n",
    "cpuset.cpus.effective": "0-7\n",
    "memory.max": "max\n",
    "memory.limit_in_bytes": "9223372036854771712\n",
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (V2, ((2, 3), 5000, 30, 40, 2)),
        (V1, ((2, 3), 5000, 30, 40, 2)),
        (UNLIMITED, ((), None, None, None, 0)),
    ],
)
def test_both_versions_give_the_same_totals(tmp_path, files, expected):
    (tmp_path / "step").mkdir()
    for name, text in (files | {"cgroup.procs": "7\n0\n", "step/cgroup.procs": "8\n"}).items():
        (tmp_path / name).write_text(text)

    *figures, kills = read_totals(str(tmp_path))[1:]
    assert (*figures, sum(kills.values())) == ({7, 8}, *expected)
    assert read_totals(f"{tmp_path}/gone") is None


def test_process_counts_once_whether_its_parent_is_in_the_job_or_not():
    totals = ProcessTotals()

    def read(processes):
        found = {
            pid: Process(parent, 1, 0, {"read_calls": n}) for pid, (parent, n) in processes.items()
        }
        with mock.patch.object(process_totals, "_read_process", found.get):
            totals.read(found, 0, 0)
        return totals.counters["read_calls"]

    first = 2**22 + 1  # No process has such a pid.
    assert read({first: (1, 1), first + 1: (first, 10), first + 2: (1, 100)}) == 111
    assert read({first: (1, 1 + 15)}) == 116
    assert read({}) == 116


def record(start, end, cgroup, cpu_ns, owner=7):
    times = {"start_ns": start, "end_ns": end}
    return JobRecord(
        host="a", owner=owner, is_running=True, cgroup_ids=[cgroup], cpu_ns=cpu_ns, **times
    )


@pytest.mark.parametrize(
    ("later", "initial", "expected"),
    [
        (record(101, 400, 1, 90), 60, (300, 90)),  # The daemon has restarted.
        (record(101, 400, 1, 40), 10, (300, 80)),  # And /proc has forgotten some processes.
        (record(300, 400, 2, 30), 0, (200, 80)),  # The next step has a cgroup of its own.
    ],
)
def test_job_that_goes_on_counts_each_second_once(later, initial, expected):
    whole = continued(record(100, 200, 1, 50), Measurement(later, Counter(cpu_ns=initial)))

    assert (whole.elapsed_ns, whole.cpu_ns) == expected
    assert later.continues(whole)
    assert not later.replace(owner=8).continues(whole)


@pytest.mark.parametrize(
    ("pattern", "watched", "spared"),
    [
        (r"/unused/(\d+)", "/system.slice/a_slurmstepd.scope", "/system.slice/cron.service"),
        (r"/unused/(\d+)", "/slurm_a/uid_5", "/slurm/uid_5/job_7"),
        (r"^/batch\.slice/[^/]+/job-(\d+)", "/batch.slice/queue", "/batch.slice/queue/other"),
        (r"/batch/.*job-(\d+)", "/batch/a/b", "/batch/user@5.service"),
        (r"/(?:a/b|c)/(\d+)", "/a/b", "/a/b/5"),
    ],
)
def test_only_cgroups_that_may_hold_jobs_are_watched(pattern, watched, spared):
    assert may_hold_jobs(watched, (pattern,))
    assert not may_hold_jobs(spared, (pattern,))


def test_cluster_is_named_by_the_setting_or_by_slurm(tmp_path, monkeypatch):
    (tmp_path / "slurm.conf").write_text("#ClusterName=old\r\nA=b clustername=Alpha # ours\r\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.delenv("SLURM_CLUSTER_NAME", raising=False)
    assert [local_cluster(name) for name in ("auto", "none", "own")] == ["alpha", None, "own"]

    monkeypatch.setenv("SLURM_CLUSTER_NAME", "beta")
    assert local_cluster() == "beta"


def test_oom_kills_of_steps_that_are_gone_add_up_under_v1(tmp_path):
    (tmp_path / "memory.limit_in_bytes").write_text("40")
    (tmp_path / "cgroup.procs").write_text(str(os.getpid()))
    meter, steps = Meter("7", None, None), [tmp_path / "step_0", tmp_path / "step_1"]
    for step in steps:
        step.mkdir()
    for step in steps:
        (step / "memory.oom_control").write_text("oom_kill 1")
        meter.read_cgroups([str(tmp_path)])
        shutil.rmtree(step)

    assert meter.measurement.record.oom_kills == 2
