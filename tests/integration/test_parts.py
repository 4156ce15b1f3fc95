"""Sessions with several writers, and session directories that hold further hosts' directories."""

import pytest

import opctl
from tests.support.command import Opctl
from tests.support.stores import MINUTE, NOON, counts, writing


def write(directory, host, rank, samples, lost=0):
    with writing(directory) as store:
        image = store.image("/bin/solver", [(0x100, 0x10, "solve")])
        store.begin(host=host)
        store.flush(counts(image, {0x100: samples}, rank=rank, job="7"), lost=lost)


@pytest.fixture
def shared(tmp_path):
    """Ranks 0 and 1 are parts, on two hosts. A third host's daemon has rank 2."""
    top = tmp_path / "store"
    parts = top / "samples/current/parts"
    parts.mkdir(parents=True)
    for rank, samples in enumerate((10, 20)):
        scratch = tmp_path / f"rank{rank}"
        write(scratch, f"node{rank}", rank, samples, lost=rank + 1)
        (scratch / "samples/current").rename(parts / f"rank{rank}")
    (tmp_path / "rank0/images").rename(top / "images")
    write(top / "hosts/node2", "node2", 2, 40, lost=4)
    return top


def check_whole(profile):
    report = profile.report("host,rank,symbol")
    found = [(r["host"], r["rank"], r["symbol"], r["samples"]) for r in report["rows"]]
    assert found == [
        ("node2", 2, "solve", 40),
        ("node1", 1, "solve", 20),
        ("node0", 0, "solve", 10),
    ]
    assert report["hosts"] == ["node0", "node1", "node2"]
    assert (report["accounting"]["stored"], report["accounting"]["lost"]) == (70, 7)
    assert report["warnings"] == []


def test_parts_and_hosts_make_one_profile(shared):
    check_whole(opctl.load(shared))
    check_whole(opctl.load(shared, since=NOON // 10**9, until=(NOON + MINUTE) // 10**9))


def test_a_host_given_beside_its_holder_counts_once(shared):
    check_whole(opctl.load([shared, shared / "hosts/node2"]))


def test_selecting_a_host_takes_its_accounting_alone(shared):
    accounting = opctl.load(shared, host="node1").report()["accounting"]
    assert (accounting["stored"], accounting["lost"]) == (20, 2)


def test_a_session_that_one_host_has_is_read_without_a_warning(shared):
    (shared / "hosts/node2/samples/current").rename(shared / "hosts/node2/samples/night")
    night, current = opctl.load(shared, session="night"), opctl.load(shared)
    assert (night.total, current.total, night.warnings + current.warnings) == (40, 30, [])


@pytest.mark.parametrize("name", ["archive", "archive.tar.zst"])
def test_an_archive_keeps_every_part(shared, tmp_path, name):
    Opctl(shared)("archive", "-o", tmp_path / name)
    check_whole(opctl.load(archive=tmp_path / name))


def test_the_listing_commands_see_every_part(shared):
    printed = Opctl(shared).json

    assert [(s["name"], s["samples"]) for s in printed("sessions")["sessions"]] == [("current", 70)]
    (job,) = printed("jobs")["jobs"]
    assert (job["samples"], job["hosts"]) == (70, ["node0", "node1", "node2"])
    # Each of the three parts also has a file of job records, their index and `complete`.
    assert printed("verify") == {"ok": True, "files": 8 + 3 * 3, "problems": []}
