"""With no daemon and no store, a user reads the archives that the epilog wrote on the nodes."""

import os
import shutil
from types import SimpleNamespace
from unittest import mock

import pytest

import opctl
from opanalysis.load import job_archives
from tests.support.checks import assert_refused
from tests.support.command import ALICE, BOB, OPCTL
from tests.support.stores import MINUTE, NOON, counts, writing
from tests.support.users import User

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@pytest.fixture(scope="module")
def cluster(public):
    """Alice's jobs 11, on two nodes, and 12, on one; and Bob's job 13."""
    top = public / "cluster"
    top.mkdir(0o755)
    passwd = top / "passwd"
    accounts = {ALICE: "alice", BOB: "bob"}
    passwd.write_text("".join(f"{n}:x:{u}:{u}::{top}/home-{u}:\n" for u, n in accounts.items()))
    users = {uid: User(uid, top, top / "absent", {"/etc/passwd": passwd}) for uid in accounts}
    nodes = {"n1": {11: (ALICE, 100), 12: (ALICE, 7), 13: (BOB, 50)}, "n2": {11: (ALICE, 20)}}
    for host, jobs in nodes.items():
        with writing(top / host) as store:
            store.begin(host=host, filters={"image": ["/secret"]})
            series = {}
            for job, (uid, samples) in jobs.items():
                image = store.image(f"/opt/app{job}", [(0, 9, f"solve{job}")], f"{job:040}")
                series |= counts(image, {1: samples}, owner=uid, job=str(job))
            store.flush(series, at=NOON + MINUTE // 2, filtered_image=999, lost=888)
        epilog = User(0, top, top / host, {"/etc/passwd": passwd})
        for job, (uid, _) in jobs.items():
            script = f"hostname {host} && {OPCTL} handover --job {job} --user {uid}"
            result = epilog.run("unshare", "-u", "sh", "-c", script)
            assert result.returncode == 0, result.stderr
    return SimpleNamespace(top=top, alice=users[ALICE], bob=users[BOB])


def test_report_finds_the_archives_of_all_the_jobs_nodes(cluster):
    report = cluster.alice.json("report", "--job", 11, "--by", "host,symbol")

    assert [(row["host"], row["symbol"], row["samples"]) for row in report["rows"]] == [
        ("n1", "solve11", 100),
        ("n2", "solve11", 20),
    ]
    # Of the machine's counts, there is only that something was lost.
    counted = {name: count for name, count in report["accounting"].items() if count}
    assert counted == {"stored": 120, "lossy_flushes": 2}


def test_other_commands_find_them_too(cluster):
    alice = cluster.alice

    assert "solve12 7" in alice("export", "--job", 12, "--format", "folded", "-o", "-")
    assert alice.python("import opctl; print(opctl.load(job=[11, 12]).total)") == "127\n"
    rows = alice.json("diff", "--job", 11, "--job", 12)["rows"]
    assert {row["symbol"]: (row["old_samples"], row["new_samples"]) for row in rows} == {
        "solve11": (120, 0),
        "solve12": (0, 7),
    }
    listed = [(job["job"], job["samples"], job["hosts"]) for job in alice.json("jobs")["jobs"]]
    assert listed == [("11", 120, ["n1", "n2"]), ("12", 7, ["n1"])]


def test_jobs_unpacks_an_archive_only_once(cluster):
    alice = cluster.alice
    cache, archive = alice.home / ".cache/opctl/jobs.json", alice.home / ".opctl/jobs/11/n2.tar.zst"
    unable_to_unpack = (
        "import sys; sys.modules['opanalysis.load.tarball'] = None; "
        "sys.argv[1:] = 'jobs', '--json'; from opctl.cli import main; sys.exit(main())"
    )
    listed = alice("jobs", "--json")

    assert alice.python(unable_to_unpack) == listed
    assert cache.stat().st_mode & 0o777 == 0o600
    assert [job["samples"] for job in alice.json("jobs", "--host", "n2")["jobs"]] == [20]

    cache.write_text(cache.read_text().replace('"samples": 120', '"samples": 121'))
    assert alice("jobs", "--json") == listed

    aside = archive.rename(archive.with_suffix(".aside"))
    try:
        assert [job["samples"] for job in alice.json("jobs")["jobs"]] == [100, 7]
    finally:
        aside.rename(archive)


@pytest.mark.parametrize("options", [(), ("--user", "alice")])
def test_job_of_another_user_is_as_one_that_never_ran(cluster, options):
    theirs, never = (cluster.bob.attempt("report", "--job", job, *options) for job in (11, 99))

    assert_refused(theirs, 1, "job 11 has no profile in", "when the job ends")
    assert theirs.stderr.replace("job 11", "job 99").replace("/11", "/99") == never.stderr


@pytest.fixture
def on_a_node(cluster, monkeypatch, scratch):
    """Root's view from n1, of a site that keeps the archives under a folder for each uid."""
    shutil.copytree(cluster.alice.home / ".opctl/jobs/11", scratch / f"{ALICE}/11")
    monkeypatch.setenv("OPCTL_SESSION_DIR", str(cluster.top / "n1"))
    with mock.patch.object(
        job_archives, "read_config", return_value={"job_archives": f"{scratch}/%U"}
    ):
        yield scratch / f"{ALICE}/11"


def test_archives_and_the_nodes_store_are_never_added_up(cluster, on_a_node):
    assert opctl.load(job=11, user=ALICE).total == 120
    assert opctl.load(job=12, user=ALICE).total == 7
    assert opctl.load(cluster.top / "n1", job=11, user=ALICE).total == 100
    assert opctl.load(job=[11, 12], user=ALICE).total == 127


def test_archive_that_someone_else_put_there_is_refused(on_a_node):
    os.chown(on_a_node, BOB, BOB)

    with pytest.raises(opctl.StoreError, match=f"belongs to uid {BOB}"):
        opctl.load(job=11, user=ALICE)


def test_damaged_archive_is_named_and_a_temporary_file_is_passed_over(on_a_node):
    (on_a_node / "n2.tar.zst").write_bytes(b"junk")
    (on_a_node / ".draft-n3.tar.zst").write_bytes(b"junk")

    profile = opctl.load(job=11, user=ALICE)

    assert profile.total == 100
    assert "n2.tar.zst" in str(profile.warnings)
    assert "n3" not in str(profile.warnings)
