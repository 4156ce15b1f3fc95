"""The bound on a user's job archives removes whole old jobs that opctl wrote, and nothing else."""

import io
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from opanalysis.archives.retention import INDEX_FOLDER, IndexEntry, make_room

SIZE = 100_000
BOUND = 10 * SIZE


@pytest.fixture
def top(tmp_path):
    return tmp_path / "jobs"


def hand_over(top, job, host="node1", size=SIZE):
    content, name = random.Random(f"{job}{host}").randbytes(size), f"{host}.tar.zst"
    removed = make_room(str(top), IndexEntry.of(io.BytesIO(content), str(job), name), BOUND)
    (top / str(job)).mkdir(exist_ok=True)
    (top / str(job) / name).write_bytes(content)
    return removed


def jobs(top):
    return sorted({int(path.parent.name) for path in top.glob("[0-9]*/*.tar.zst")})


def test_oldest_jobs_go_with_all_their_nodes(top):
    for job in range(20):
        for host in ("node1", "node2", "node3"):
            hand_over(top, job, host)
            assert len(list(top.glob("[0-9]*/*"))) <= 10

    assert jobs(top) == [17, 18, 19]
    assert len(list(top.iterdir())) == 4
    assert len(list(top.glob("[0-9]*/*"))) == len(list((top / INDEX_FOLDER).iterdir())) == 9


def test_job_that_is_larger_than_the_bound_stays_whole_until_the_next(top):
    for host in range(15):
        hand_over(top, 1, f"node{host}")

    assert len(list(top.glob("1/*"))) == 15
    assert hand_over(top, 2) == ["1"]


def test_many_tiny_archives_are_bounded_too(top):
    for job in range(100):
        hand_over(top, job, size=10)

    assert 10 < len(jobs(top)) <= BOUND // 65536


def test_only_what_opctl_listed_and_nobody_changed_is_removed(top, tmp_path):
    (top / "0").mkdir(parents=True)
    (top / "0/node1.tar.zst").write_bytes(b"from before the upgrade")
    for job in range(1, 8):
        hand_over(top, job)
    hand_over(top, 0, "node2")
    (top / "1/node1.tar.zst").write_bytes(bytes(SIZE))
    (top / "2/node1.tar.zst").rename(top / "2/precious.tar.zst")
    (top / "3").rename(tmp_path / "elsewhere")
    (top / "3").symlink_to(tmp_path / "elsewhere")
    (top / "4/notes.txt").write_text("mine")
    (top / "5/node1.tar.zst").rename(top / "5/node1.tar.zst.replaced")

    for job in range(100, 130):
        hand_over(top, job)

    left = {str(path.relative_to(top)) for path in top.glob("[0-9]/*")}
    assert left == {
        "0/node1.tar.zst",
        "0/node2.tar.zst",
        "1/node1.tar.zst",
        "2/precious.tar.zst",
        "3/node1.tar.zst",
        "4/notes.txt",
    }


def test_archives_that_the_user_removed_cost_no_older_job(top):
    hand_over(top, 1)
    hand_over(top, 2, size=8 * SIZE)
    (top / "2/node1.tar.zst").unlink()

    assert hand_over(top, 3, size=8 * SIZE) == []


def test_nodes_that_hand_over_at_once_agree(top):
    for job in range(10):
        hand_over(top, job)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda host: hand_over(top, 10, f"node{host}"), range(6)))
    hand_over(top, 11)

    assert len(list(top.glob("10/*"))) == 6
    assert len(list(top.glob("[0-9]*/*"))) <= 10


def test_entry_that_another_node_removes_at_the_same_moment_is_no_error(top, monkeypatch):
    def unlink(name, *, dir_fd):
        try:
            real_unlink(name, dir_fd=dir_fd)
        except IsADirectoryError:
            os.rmdir(name, dir_fd=dir_fd)
            raise

    for job in range(10):
        hand_over(top, job)
    real_unlink = os.unlink
    monkeypatch.setattr(os, "unlink", unlink)

    assert hand_over(top, 10) == ["0", "1"]
    assert len(list((top / INDEX_FOLDER).iterdir())) == 9
