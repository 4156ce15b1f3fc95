"""Flushes are whole or absent, whatever interrupts them."""

import errno
import itertools
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

import opctl
from opanalysis.load.verification import verify
from opcore.errors import NewerFormat, StoreBusy, StoreError
from opcore.store import owned
from opcore.store.folder import Folder
from opctld.flush.backlog import Backlog
from tests.support.entries import entry_of
from tests.support.stores import counts, writing

FIRST = counts("/a", {1: 1}) | counts("/b", {1: 2}, owner=7)
SECOND = counts("/a", {2: 10}) | counts("/b", {2: 20}, owner=7) | counts("/c", {2: 40}, owner=None)


def sound_total(session_dir):
    assert verify(str(session_dir)).problems == []
    return opctl.load(session_dir).total


@pytest.fixture
def directory(tmp_path):
    with writing(tmp_path / "store") as store:
        store.begin()
        store.flush(FIRST)
    return tmp_path / "store"


def failing_sync(number, effect):
    """Run `effect` instead of the given fdatasync call."""
    calls, real = itertools.count(), os.fdatasync
    return mock.patch("os.fdatasync", lambda fd: effect() if next(calls) == number else real(fd))


def no_space():
    raise OSError(errno.ENOSPC, "No space left on device")


def test_each_owner_has_a_folder_with_a_file_for_each_binary(directory):
    with writing(directory) as store:
        store.flush(SECOND)

    files = (directory / "samples/current").glob("*/*.samples")
    names = {f"{path.parent.name}/{path.name.partition('-')[0]}" for path in files}
    assert names == {"0/a", "7/b", "unknown/c"}


@pytest.mark.parametrize("syncs_done", range(4))
def test_crash_leaves_a_whole_flush_or_none_and_the_next_counts_once(directory, syncs_done):
    crashed = directory.parent / "crashed"
    with writing(directory) as store:
        store.begin()
        with failing_sync(syncs_done, lambda: shutil.copytree(directory, crashed)):
            store.flush(SECOND)
    survived = 73 if syncs_done == 3 else 3  # The fourth sync is the journal's.

    assert sound_total(crashed) == survived
    with writing(crashed) as store:
        store.flush(counts("/a", {3: 100}))
    assert sound_total(crashed) == survived + 100


@pytest.mark.parametrize("failing", range(4))
def test_flush_that_fails_can_be_repeated_and_counts_once(directory, failing):
    with writing(directory) as store:
        store.begin()
        with failing_sync(failing, no_space), pytest.raises(StoreError, match="No space"):
            store.flush(SECOND)
        assert sound_total(directory) == 3
        store.flush(SECOND)

    assert sound_total(directory) == 73


def test_torn_tails_are_cut_off_before_anything_is_appended(directory):
    for path in (directory / "samples/current").rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes() + b"\xb1OPB\2\0")

    with writing(directory) as store:
        store.flush(SECOND)

    assert sound_total(directory) == 73


@pytest.mark.parametrize("harm", ["removed", "last entry damaged", "two entries cut"])
def test_harm_to_the_journal_loses_no_samples(directory, harm):
    journal = directory / "samples/current/journal"
    early = journal.read_bytes()
    with writing(directory) as store:
        store.flush(SECOND)
        store.flush(SECOND)
    if harm == "removed":
        journal.unlink()
    else:
        journal.write_bytes(
            early if harm == "two entries cut" else journal.read_bytes()[:-1] + b"?"
        )

    with writing(directory) as store:
        store.flush(FIRST)

    assert opctl.load(directory).total == 146
    assert verify(str(directory)).problems


def test_verify_names_a_damaged_file_and_reports_use_the_rest(directory):
    (path,) = (directory / "samples/current/7").iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"?")

    report = opctl.load(directory).report()

    assert report["total"] == 1
    assert str(path) in report["warnings"][0]
    assert str(path) in verify(str(directory)).problems[0]


def test_verify_notices_a_missing_file(directory):
    shutil.rmtree(directory / "samples/current/7")

    assert "hold 1 samples, but its journal says 3" in verify(str(directory)).problems[0]


def test_file_of_a_newer_format_is_left_alone(directory):
    (path,) = (directory / "samples/current/7").iterdir()
    newer = b"OPCTLSMP\x03\x00\xfc\xff" + b"whatever comes next"
    path.write_bytes(newer)

    with writing(directory) as store, pytest.raises(NewerFormat):
        store.flush(SECOND)
    with pytest.raises(NewerFormat):
        opctl.load(directory)
    assert path.read_bytes() == newer


def test_reset_removes_the_kept_files_that_only_it_referred_to(tmp_path):
    with writing(tmp_path) as store:
        saved, dropped = (store.image(f"/{name}", [(0, 1, name)]) for name in ("saved", "dropped"))
        store.flush(counts(saved, {0: 1}))
        owned.save_current(store.root, "before")
        store.flush(counts(dropped, {0: 1}))

    opctl.Client(tmp_path).reset()

    assert [path.stem for path in (tmp_path / "images").iterdir()] == [saved.symbols]
    assert opctl.load(tmp_path, session="before").rows("symbol")[0]["symbol"] == "saved"


def test_writer_goes_on_from_the_end_of_a_long_journal(directory):
    with writing(directory) as store:
        for _ in range(20):
            store.writer.note(entry_of("padding", {"noise": os.urandom(50_000)}))
        store.flush(SECOND)
    journal = directory / "samples/current/journal"
    journal.write_bytes(journal.read_bytes() + b"\xb1OPB")

    with writing(directory) as store:
        store.flush(FIRST)

    assert sound_total(directory) == 76


def test_folder_that_a_crash_left_unshared_is_shared_when_next_used(directory):
    (directory / "samples/current/9").mkdir(0o700)

    with writing(directory) as store:
        store.root.group = os.getegid()
        store.flush(counts("/a", {1: 1}, owner=9))

    assert (directory / "samples/current/9").stat().st_mode & 0o777 == 0o750


def test_directory_has_one_writer(directory):
    with writing(directory), pytest.raises(StoreBusy), writing(directory):
        pass


def test_backlog_drops_its_oldest_counts_beyond_its_bound():
    backlog = Backlog()
    for address, histogram in (counts("/old", {1: 5}) | counts("/new", {1: 7})).items():
        backlog.add(address, histogram)

    assert backlog.trim(max_rows=30) == 5
    assert [address.image.path for address in backlog.select(None)] == ["/new"]


def test_store_of_format_1_still_opens():
    fixture = Path(__file__).parent.parent / "fixtures" / "format-1"
    by = "image,symbol,app,user,host,time,job,cgroup,pid,thread,cpu,rank"

    rows = opctl.load(fixture).rows(by)

    assert verify(str(fixture)).problems == []
    assert rows[0] == {
        "image": "/opt/xhpl",
        "build": "b1" * 20,
        "symbol": "dgemm_",
        "app": "/opt/xhpl",
        "user": "61001",
        "host": "node1",
        "time": "2026-01-01T12:00:00Z",
        "job": "4711",
        "cgroup": "/job_4711",
        "pid": 4194303,
        "thread": 12,
        "cpu": 255,
        "rank": 3,
        "event": "cpu-clock",
        "samples": 5_000_000_000,
        "events": 5_000_000_000_000,
        "percent": pytest.approx(100),
    }
    assert [(row["symbol"], row["samples"]) for row in rows[1:]] == [("main", 2), ("schedule", 30)]


@pytest.mark.parametrize("step", ["folder", "names"])
def test_tree_that_another_process_removes_meanwhile_counts_as_removed(tmp_path, step):
    (tmp_path / "tree/branch").mkdir(parents=True)
    real = getattr(Folder, step)

    def after_the_other(*arguments):
        shutil.rmtree(tmp_path / "tree", ignore_errors=True)
        return real(*arguments)

    with (
        Folder(os.open(tmp_path, os.O_RDONLY), str(tmp_path)) as root,
        mock.patch.object(Folder, step, after_the_other),
    ):
        root.remove("tree")

    assert os.listdir(tmp_path) == []
