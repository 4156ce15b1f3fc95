"""A user can make cgroups in their own slice. No number or depth of them may cost others a job."""

import os
import sys
from unittest import mock

import pytest

from opcollect.accounting import job_cgroups
from opcollect.perf import cgroups

JOB = "/slurm/uid_1000/job_7"


@pytest.fixture
def job(tmp_path):
    """The job's ID as a sample has it, in a hierarchy of plain folders."""
    os.makedirs(f"{tmp_path}{JOB}")
    with (
        mock.patch.object(cgroups, "_hierarchy", return_value=(str(tmp_path), True)),
        mock.patch.object(cgroups, "hierarchies", return_value=[str(tmp_path)]),
    ):
        yield os.stat(f"{tmp_path}{JOB}").st_ino


def test_nesting_deeper_than_pythons_stack_is_walked(tmp_path, job):
    top = f"{tmp_path}/user@1000.service"
    folders = [top + "/a" * depth for depth in range(sys.getrecursionlimit() + 50)]
    for folder in folders:
        os.mkdir(folder)
    try:
        assert cgroups.CgroupNames().path_of(job) == JOB
        assert job_cgroups.find(()) == {"7": [f"{tmp_path}{JOB}"]}
    finally:
        for folder in reversed(folders):
            os.rmdir(folder)


@mock.patch.object(cgroups, "_MAX_NAMES", 8)
def test_crowd_of_cgroups_pushes_out_none_that_exists(tmp_path, job):
    for number in range(40):
        os.makedirs(f"{tmp_path}/user.slice/{number}")
    crowd = {path.stat().st_ino: f"/user.slice/{path.name}" for path in tmp_path.glob("user*/*")}
    names = cgroups.CgroupNames()
    names.walk()
    names.learn({2**60 + number: b"/user.slice/brief" for number in range(40)})

    with mock.patch.object(names, "walk", side_effect=AssertionError):
        assert {number: names.path_of(number) for number in (job, *crowd)} == {job: JOB} | crowd


def test_name_outlives_its_cgroup_for_the_samples_that_are_still_to_come(tmp_path, job):
    names = cgroups.CgroupNames()
    names.walk()
    os.rmdir(f"{tmp_path}{JOB}")
    names.walk()

    assert names.path_of(job) == JOB
