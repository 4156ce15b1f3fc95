"""A finished job's summary comes from what the epilogs left, and equals that of its samples."""

import os

import pytest

from tests.support.command import ALICE, OPCTL
from tests.support.stores import MINUTE, NOON
from tests.support.users import User
from tests.support.verdicts import Job, ranks, write_jobs

pytestmark = pytest.mark.needs_perf

OWN = {"owner": ALICE, "minutes": 2}
CALLED = {"wait": "main;reduce;MPI_Allreduce", **OWN}
JOBS = {
    "rank-imbalance": [ranks(0.5, 0.5, **OWN), ranks(0.5, 1, first=2, **OWN)],
    "communication": [ranks(0.5, 0.5, **CALLED), ranks(0.5, 0.5, first=2, **CALLED)],
    "idle-cores": [Job(**OWN).run("solve", 4).threads(4), Job(**OWN).threads(0)],
    "unoptimised-build": [Job(**OWN).run(f"main;{f}", 4).threads(4) for f in ("solve", "slow")],
}


class Cluster:
    def __init__(self, top):
        self.top, passwd = top, top / "passwd"
        passwd.write_text(f"alice:x:{ALICE}:{ALICE}::{top}/home-{ALICE}:\n")
        self.alice = User(ALICE, top, top / "nowhere", {"/etc/passwd": passwd})
        self.folder = self.alice.home / ".opctl/jobs/7"

    def run(self, *jobs):
        """Hand each job over, as the epilog of a node of its own."""
        for job in jobs:
            host = f"node{len(list(self.top.glob('node*')))}"
            root = User(
                0, self.top, write_jobs(self.top / host, job, host=host), self.alice.replacing
            )
            script = f"hostname {host} && {OPCTL} handover --job 7 --user {ALICE}"
            result = root.run("unshare", "--uts", "sh", "-c", script)
            assert (result.returncode, result.stderr) == (0, "")

    def summary(self, *options):
        return self.alice.run(OPCTL, "summary", "--job", 7, *options).stdout

    def from_samples(self):
        options = "--archive", f"{self.folder}/*.tar.zst"
        return self.summary(*options).replace(" {} '{}'".format(*options), "")

    def blank_archives(self, nodes="*"):
        for path in self.folder.glob(f"{nodes}.tar.zst"):
            status = path.stat()
            path.write_bytes(bytes(status.st_size))
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def cluster(scratch):
    return Cluster(scratch)


@pytest.mark.parametrize("finding", JOBS)
def test_summary_needs_no_samples(cluster, finding):
    cluster.run(*JOBS[finding])
    expected = cluster.from_samples()
    cluster.blank_archives()

    assert f"Findings: {finding}" in expected
    assert cluster.summary() == expected == (cluster.folder / "summary.txt").read_text()


@pytest.mark.parametrize("content", [None, b"", b"\x93\x01\x02\x03", b"\xff" * 99])
def test_only_a_node_that_has_left_nothing_usable_is_judged_again(cluster, content):
    cluster.run(*JOBS["rank-imbalance"])
    path = max(cluster.folder.glob("*.summary"))
    path.unlink() if content is None else path.write_bytes(content)
    cluster.blank_archives("node0*")

    assert "wait for rank 3 on node1" in cluster.summary()


def test_an_epilog_reads_no_samples_of_a_node_that_is_still_judging_its_own(cluster):
    first, second = JOBS["rank-imbalance"]
    cluster.run(first)
    max(cluster.folder.glob("*.summary")).unlink()
    cluster.blank_archives()

    cluster.run(second)

    assert "run: opctl summary --job 7" in (cluster.folder / "summary.txt").read_text()


@pytest.mark.parametrize(
    ("finding", "old", "new"),
    [
        ("unoptimised-build", b'["report"', b'["reset" '),
        ("communication", b'"[1,24000,', b'"[1,    0,'),
    ],
)
def test_a_summary_that_its_owner_has_edited_is_not_believed(cluster, finding, old, new):
    cluster.run(*JOBS[finding])
    expected = cluster.summary()
    contents = {path: path.read_bytes() for path in cluster.folder.glob("*.summary")}
    for path, content in contents.items():
        path.write_bytes(content.replace(old, new))

    assert any(old in content for content in contents.values())
    assert f"Findings: {finding}" in expected
    assert cluster.summary() == expected


def test_other_category_rules_have_the_job_judged_anew(cluster):
    cluster.run(*JOBS["rank-imbalance"])
    (rules := cluster.top / "rules.toml").write_text(
        '[[rule]]\ncategory = "io"\nfunctions = ["solve"]'
    )

    result = cluster.alice.run("env", f"OPCTL_CATEGORIES={rules}", OPCTL, "summary", "--job", 7)

    assert ("62% useful" in cluster.summary(), " 0% useful" in result.stdout) == (True, True)


def test_a_later_job_with_the_same_number_is_not_added(cluster):
    later = Job(start=NOON + 3000 * MINUTE, **OWN).run("solve", 1).threads(1)
    cluster.run(JOBS["idle-cores"][0], later)

    assert "25% used" in cluster.summary()
