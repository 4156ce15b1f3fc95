"""A daemon goes on in a store of format 1, whose files an opctl of format 1 must never misread."""

import errno
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

import opctl
from opcore.errors import NewerFormat, StoreError
from opcore.model.frames import SymbolicFunction
from opcore.model.images import Image
from opcore.store import blocks, journal
from opcore.store.samplefile import SampleFile
from opctld.maintenance.tiers import DAY_NS as DAY
from tests.support.command import Opctl
from tests.support.maintenance import maintain, maintained, put, sample_file, sound, steps
from tests.support.stores import MINUTE, NOON, stacks

FRAMES = (SymbolicFunction(Image("/run.py"), "main"), 5), (Image("/a"), 3)


def format_of(path):
    data = path.read_bytes()
    return blocks.check_preamble(data, data[:8], path.name)


@pytest.fixture
def store(tmp_path):
    """It has three minutes of /a and /b, in files of format 1."""
    with maintained(tmp_path) as store:
        for minute in range(3):
            put(store, "/a", {1: 1}, NOON + minute * MINUTE)
            put(store, "/b", {1: 1}, NOON + minute * MINUTE)
        for path in [*store.path.rglob("*.samples"), *store.path.rglob("journal")]:
            with path.open("r+b") as file:
                os.pwrite(file.fileno(), blocks.preamble(file.read(8), 1), 0)
        yield store


def flush_symbolic(store):
    store.flush(stacks({FRAMES: 1}, app="/a", start=NOON + 2 * DAY), at=NOON + 2 * DAY + 1)


def test_only_the_file_that_is_appended_to_is_raised(store):
    before = sample_file(store, "a").read_bytes()

    flush_symbolic(store)

    paths = sample_file(store, "a"), sample_file(store, "b"), *store.path.rglob("journal")
    assert list(map(format_of, paths)) == [2, 1, 1]
    assert paths[0].read_bytes()[12:].startswith(before[12:])
    assert sound(store.path).total == 7
    with mock.patch.object(blocks, "FORMAT_VERSION", 1), pytest.raises(NewerFormat):
        opctl.load(store.path)


def test_number_is_on_disk_before_any_new_content(store):
    path, synced = sample_file(store, "a"), []
    size = path.stat().st_size

    def note_state(_):
        synced.append((format_of(path), path.stat().st_size))

    with mock.patch("os.fdatasync", note_state):
        flush_symbolic(store)

    assert synced[0] == (2, size)
    assert synced[1][1] > size


def test_nothing_is_appended_to_a_file_that_could_not_be_raised(store):
    before = sample_file(store, "a").read_bytes()

    with mock.patch("os.pwrite", side_effect=OSError(errno.EIO, "")), pytest.raises(StoreError):
        flush_symbolic(store)

    assert sample_file(store, "a").read_bytes() == before


@pytest.mark.parametrize("number", [b"\2\0\xfe\xff", b"\1\0\xfd\xff"])
def test_reader_that_sees_half_of_the_new_number_finds_no_damage(store, number):
    data = sample_file(store, "a").read_bytes()

    file = SampleFile.parse(data[:8] + number + data[12:], "a", journal.EVERYTHING)

    assert (len(list(file.series())), file.damage) == (3, [])


def test_torn_preamble_of_format_1_is_no_damage():
    scan = blocks.scan(blocks.preamble(journal.MAGIC, 1)[:11], journal.MAGIC, "journal")

    assert (scan.torn_at, scan.damage) == (0, [])


def test_file_that_is_raised_while_it_is_compacted_stays_raised(store):
    path, pending = sample_file(store, "a"), [flush_symbolic]
    inode = path.stat().st_ino

    for _ in steps(store, NOON + 2 * DAY):
        if pending and any(path.parent.glob(".*")):  # The copy has its preamble by then.
            pending.pop()(store)

    assert (pending, path.stat().st_ino != inode) == ([], True)
    assert (format_of(path), sound(store.path).total) == (2, 7)


def test_compaction_and_expiry_alone_leave_the_format(store):
    put(store, "/c", {1: 1}, NOON + 2 * DAY)

    maintain(store, NOON + 2 * DAY)
    merged = [one.histogram.samples for one in sound(store.path).series]
    assert (format_of(sample_file(store, "a")), merged) == (1, [3, 3, 1])

    assert maintain(store, NOON + 2 * DAY, retention="1d").expired == 6
    assert sound(store.path).total == 1


def test_reading_changes_nothing(tmp_path):
    path = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1-full", tmp_path / "store")

    def state():
        return {one: (one.stat().st_mtime_ns, one.stat().st_size) for one in path.rglob("*")}

    before = state()
    opctl.load(path).report("symbol")
    assert Opctl(path).json("verify")["ok"]
    assert state() == before
