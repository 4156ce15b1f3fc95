"""However often a node hands a job over, its owner's report has each sample once."""

import os

import pytest

import opctl
from opcore.store.bounds import Bounds
from tests.support.checks import assert_refused
from tests.support.command import ALICE, OPCTL
from tests.support.maintenance import noise
from tests.support.stores import MINUTE, NOON, counts, writing
from tests.support.users import User
from tests.support.verdicts import Job, write_jobs

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

SECOND = 10**9


class Node:
    """Times are in seconds after noon, and slices are a minute long."""

    def __init__(self, top):
        self.store = top / "store"
        passwd = top / "passwd"
        passwd.write_text(f"alice:x:{ALICE}:{ALICE}::{top}/home-{ALICE}:\n")
        self.folder = User(ALICE, top).home / ".opctl/jobs/7"
        self.root = User(0, top, self.store, {"/etc/passwd": passwd})

    def sample(self, samples, start, end):
        with writing(self.store) as store:
            store.begin(at=NOON + start * SECOND)
            in_slice = NOON + start // 60 * MINUTE
            series = counts("/app", {1: samples}, owner=ALICE, job="7", start=in_slice)
            store.flush(series, at=NOON + end * SECOND)

    def hand_over(self, since, at):
        options = () if since is None else ("--since", f"@{NOON // SECOND + since}")
        result = self.root.run(OPCTL, "handover", "--job", 7, "--user", ALICE, *options)
        assert result.returncode == 0, result.stderr
        latest = max(self.archives(), key=os.path.getmtime)
        os.utime(latest, ns=(NOON + at * SECOND,) * 2)

    def archives(self):
        return list(self.folder.glob("*.tar.zst"))

    def total(self):
        return opctl.load(archive=self.archives()).total


@pytest.fixture
def node(scratch):
    """A run from second 10 to 70 has been handed over."""
    node = Node(scratch)
    node.sample(100, 10, 59)
    node.sample(20, 60, 70)
    node.hand_over(since=10, at=71)
    return node


def test_epilog_that_is_repeated_without_the_prologs_note_doubles_nothing(node):
    node.hand_over(since=None, at=80)

    assert node.total() == 120


@pytest.mark.parametrize(("start", "archives"), [(90, 1), (130, 2)])
def test_requeued_job_has_each_run_once_even_if_they_share_a_slice(node, start, archives):
    node.sample(3, start, start + 5)
    node.hand_over(since=start, at=start + 6)

    assert (node.total(), len(node.archives())) == (123, archives)


def test_run_that_the_store_has_forgotten_keeps_its_archive(node):
    (node.store / "samples/current").rename(node.store / "gone")
    node.sample(3, 90, 95)
    node.hand_over(since=90, at=96)

    assert node.total() == 123


@pytest.mark.parametrize("is_new_store", [False, True])
def test_only_a_new_store_bounds_the_archives_and_spares_those_from_before(node, is_new_store):
    if is_new_store:
        with writing(node.store) as store:
            Bounds.for_new_store(store.root)._replace(max_job_archives=1 << 20).save(store.root)
    for job in (8, 9, 10):
        offsets = noise(job, rows=130_000)
        with writing(node.store) as store:
            store.flush(counts("/app", offsets, owner=ALICE, job=str(job)))
        result = node.root.run(OPCTL, "handover", "--job", job, "--user", ALICE)
        assert (result.returncode, result.stderr.count("max_job_archives")) == (0, 0)

    top = node.folder.parent
    left = {path.parent.name for path in top.glob("[0-9]*/*.tar.zst")}
    assert left == ({"7", "9", "10"} if is_new_store else {"7", "8", "9", "10"})
    assert {path.stat().st_uid for path in top.rglob("*")} == {ALICE}


def test_summary_lies_beside_the_archives_and_clusters_stay_apart(scratch):
    node = Node(scratch)
    alice = User(ALICE, scratch, scratch / "nowhere", node.root.replacing)
    for cluster, cores in (("alpha", 1), ("beta", 4)):
        store = write_jobs(scratch / cluster, Job(owner=ALICE).run("solve", cores).threads(cores))
        command = OPCTL, "handover", "--session-dir", store, "--job", 7, "--user", ALICE
        result = node.root.run("env", f"SLURM_CLUSTER_NAME={cluster}", *command)
        assert (result.returncode, result.stderr) == (0, "")

    text = node.folder / "summary@alpha.txt"
    assert (text.stat().st_uid, text.stat().st_mode & 0o777) == (ALICE, 0o600)
    assert "Findings: idle-cores; could save 0.50 core-hours" in text.read_text()
    assert "No findings" in (node.folder / "summary@beta.txt").read_text()
    assert_refused(alice.attempt("summary", "--job", 7), 2, "alpha and beta", "--cluster")
    assert alice.json("summary", "--job", 7, "--cluster", "alpha")["used_percent"] == 25
    on_beta = alice.run("env", "SLURM_CLUSTER_NAME=beta", OPCTL, "summary", "--job", 7)
    assert "100% used" in on_beta.stdout
    rows = alice.json("jobs")["jobs"]
    assert [(row["cluster"], row["cpu_seconds"]) for row in rows] == [
        ("alpha", 600),
        ("beta", 2400),
    ]
