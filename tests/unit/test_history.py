"""Compaction changes what it should, whatever comes between its steps."""

import os
import random
import shutil
from collections import Counter
from unittest import mock

import pytest

import opctl
from opanalysis.load.verification import verify
from opcore.model.images import ANON_IMAGE, Image
from opcore.store import blocks, layout, owned, samplefile
from opctld.maintenance import compaction
from opctld.maintenance.scheduler import Maintenance
from opctld.maintenance.tiers import DAY_NS as DAY
from opctld.maintenance.tiers import HOUR_NS as HOUR
from opctld.resolve.images import Images
from tests.support.entries import entry_of
from tests.support.maintenance import (
    keep,
    maintain,
    maintained,
    put,
    sample_file,
    slices,
    some_history,
    sound,
    steps,
)
from tests.support.stores import MINUTE, NOON, clock_at, counts, stacks, writing


@pytest.fixture
def store(tmp_path):
    with maintained(tmp_path) as store:
        yield store


def test_slices_are_minutes_for_a_day_then_hours_for_35_then_days(store):
    for start in (NOON, NOON, NOON + MINUTE, NOON + HOUR):
        put(store, "/a", {1: 1, start % 97: 2}, start)
    rows = opctl.load(store.path).rows("address")

    maintain(store, NOON + DAY + HOUR - 1)
    minutes = [(NOON, MINUTE, 6), (NOON + MINUTE, MINUTE, 3), (NOON + HOUR, MINUTE, 3)]
    assert slices(store.path) == minutes
    maintain(store, NOON + DAY + HOUR)
    assert slices(store.path) == [(NOON, HOUR, 9), minutes[2]]
    maintain(store, NOON + 35 * DAY + 12 * HOUR - 1)
    assert slices(store.path) == [(NOON, HOUR, 9), (NOON + HOUR, HOUR, 3)]
    maintain(store, NOON + 35 * DAY + 12 * HOUR)
    assert slices(store.path) == [(NOON - 12 * HOUR, DAY, 12)]
    assert opctl.load(store.path).rows("address") == rows


def test_pass_with_nothing_to_do_replaces_no_file(store):
    for minute in range(120):
        put(store, "/a", {minute: 1}, NOON + minute * MINUTE)
    maintain(store, NOON + 2 * DAY, retention="47h")
    inodes = {path: path.stat().st_ino for path in store.path.rglob("*")}

    with mock.patch("os.rename", side_effect=AssertionError):
        assert maintain(store, NOON + 2 * DAY, retention="47h").problem is None

    assert {path: path.stat().st_ino for path in store.path.rglob("*")} == inodes


def test_slice_that_reaches_into_the_next_hour_widens_its_own(store):
    ((address, histogram),) = counts("/a", {1: 1}, start=NOON + 56 * MINUTE).items()
    store.flush({address._replace(duration_ns=7 * MINUTE): histogram})

    maintain(store, NOON + 2 * DAY)

    assert slices(store.path) == [(NOON, 63 * MINUTE, 1)]


def test_samples_keep_their_host_when_it_was_renamed(store):
    put(store, "/a", {1: 1}, NOON)
    store.begin(at=NOON + 30 * MINUTE, host="node2")
    put(store, "/a", {1: 2}, NOON + 31 * MINUTE)

    maintain(store, NOON + 50 * DAY)

    hosts = {row["host"]: row["samples"] for row in sound(store.path).rows("host")}
    assert hosts == {"node1": 1, "node2": 2}


def all_stacks(path):
    found = Counter()
    for series in sound(path).series:
        found.update({stack: n for stack, (n, _) in series.histogram.stacks.counts().items()})
    return found


def test_stacks_merge_and_keep_the_files_of_their_callers_until_they_expire(store):
    caller, leaf = keep(store, "/caller", 10), keep(store, "/leaf", 10)
    for start in (NOON, NOON + MINUTE):
        store.flush(stacks({((caller, start % 7), (leaf, 1)): 2}, start=start))
    store.flush(stacks({((leaf, 1),): 1}, start=NOON + DAY))
    before = all_stacks(store.path)

    maintain(store, NOON + 2 * DAY, retention="3d")
    owned.prune_kept(store.root)
    assert all_stacks(store.path) == before
    maintain(store, NOON + 3 * DAY + HOUR, retention="3d")
    assert [path.stem for path in store.path.glob("images/*")] == [leaf.binary]


@pytest.mark.parametrize("seed", range(8))
def test_jit_names_are_those_of_a_store_that_was_never_compacted(store, tmp_path, seed):
    """Addresses are reused, and some are named only long after they were sampled."""
    rng = random.Random(seed)
    limits = (
        {"MAX_NEW_BLOCKS": 7, "MAX_ROWS": 30, "MAX_NAMES": 4} if seed % 2 else {"MAX_NAMES": 99}
    )

    def named(path):
        return {(r["pid"], r["symbol"]): r["samples"] for r in sound(path).rows("pid,symbol")}

    with writing(tmp_path / "plain") as plain, mock.patch.multiple(compaction, **limits):
        plain.begin()
        for flush in range(40):
            start, pid = NOON + flush // 3 * 20 * MINUTE, rng.choice((5, 6))
            offsets = {rng.randrange(6): rng.randrange(1, 99) for _ in range(3)}
            names = {rng.randrange(6): rng.choice(("f", "g", "")) for _ in range(rng.randrange(3))}
            for one in (store, plain):
                series = counts(ANON_IMAGE, offsets, start=start, pid=pid, process_start_ns=1)
                stored = {"stored": sum(offsets.values())}
                given = {0: {(Image(ANON_IMAGE), (pid, 1)): names}}
                one.writer.commit(series, stored, given if names else {})
            if flush % 13 == 12:
                assert maintain(store, NOON + flush * DAY).problem is None
                assert named(store.path) == named(tmp_path / "plain")

    assert named(store.path) == named(tmp_path / "plain")
    assert len(slices(store.path)) < len(slices(tmp_path / "plain"))


def test_crash_at_any_change_of_the_disk_loses_and_doubles_nothing(store, tmp_path):
    some_history(store)
    now, crashes = NOON + 2 * DAY + 3 * HOUR, []

    def copying(real):
        def call(*arguments, **options):
            crashes.append(shutil.copytree(store.path, tmp_path / str(len(crashes))))
            return real(*arguments, **options)

        return call

    calls = {
        name: copying(getattr(os, name)) for name in ("fsync", "fdatasync", "rename", "unlink")
    }
    with mock.patch.multiple(os, **calls):
        maintain(store, now, retention="2d")

    assert {sound(crashed).total for crashed in crashes} == {66, 11}
    for crashed in crashes:
        with writing(crashed) as revived:
            revived.maintenance = Maintenance(
                revived.root, revived.writer, Images(revived.root), list
            )
            assert maintain(revived, now, retention="2d").expired == 55
        assert slices(crashed) == slices(store.path)
        assert not list(crashed.rglob(".*"))


def test_flushes_and_readers_between_any_two_steps_count_once(store):
    some_history(store)
    added = 0

    for number, _ in enumerate(steps(store, NOON + 2 * DAY + HOUR, retention="2d")):
        if number % 5 == 0 and number < 150:
            put(store, "/a", {1: 100}, NOON + 2 * DAY)
            added += 100
        assert sound(store.path).total - added in (66, 44)

    assert sound(store.path).total == 44 + added
    assert store.maintenance.status().problem is None


def test_reader_with_an_old_journal_misses_nothing_that_a_later_flush_was_merged_with(store):
    put(store, "/a", {1: 1}, NOON)
    real = layout.read_journal

    def overtaken(session):
        journal = real(session)
        if journal.committed == 1:
            put(store, "/a", {1: 10}, NOON)
            maintain(store, NOON + 2 * DAY)
        return journal

    with mock.patch.object(layout, "read_journal", overtaken):
        assert verify(str(store.path)).problems == []


def test_journal_that_lost_its_end_does_not_take_merged_samples_along(tmp_path):
    journal = tmp_path / "samples/current/journal"
    with writing(tmp_path) as store:
        store.maintenance = Maintenance(store.root, store.writer, Images(store.root), list)
        put(store, "/a", {1: 1}, NOON)
        early = journal.read_bytes()
        put(store, "/a", {1: 10}, NOON)
        maintain(store, NOON)
    journal.write_bytes(early)

    assert opctl.load(tmp_path).total == 11
    with writing(tmp_path) as store:
        put(store, "/a", {1: 100}, NOON)
    assert opctl.load(tmp_path).total == 111


def test_damaged_bytes_and_what_a_later_opctl_wrote_are_carried_over(store):
    for minute in range(4):
        put(store, "/a", {1: 10**minute}, NOON + minute * MINUTE)
    path = sample_file(store, "a")
    data = bytearray(path.read_bytes())
    _, first, second, third, _ = blocks.scan(bytes(data), samplefile.MAGIC, "").blocks
    data[first.end - 1] ^= 1
    data[third.position + 9] ^= 1
    later = [
        blocks.encode_block(2, 1, second.content() | {"socket": 1}, NOON, MINUTE),
        blocks.encode_block(99, 1, {}),
    ]
    path.write_bytes(data + b"".join(later))

    maintain(store, NOON + 2 * DAY)

    damaged = [data[block.position : block.end] for block in (first, third)]
    assert all(piece in path.read_bytes() for piece in damaged + later)
    profile = opctl.load(store.path)
    assert {s.duration_ns: s.histogram.samples for s in profile.series} == {HOUR: 1010, MINUTE: 10}
    assert len(profile.warnings) == 2


def test_file_of_a_newer_format_is_left_alone_with_all_that_it_may_refer_to(store):
    some_history(store)
    newer = store.path / "samples/current/0/newer.samples"
    newer.write_bytes(content := b"OPCTLSMP\x03\x00\xfc\xff" + b"whatever comes next")

    status = maintain(store, NOON + 9 * DAY, retention="1d")

    assert "has format 3" in status.problem
    assert (status.expired, newer.read_bytes()) == (66, content)
    assert len(list(store.path.glob("images/*"))) == 2


def test_journal_shrinks_with_its_totals_and_spans_unchanged(store):
    for run in (NOON, NOON + 3 * HOUR):
        store.begin(at=run)
        for second in range(5, 7200, 60):
            at = run + second * 10**9
            store.flush(counts("/a", {1: 1}, start=at - at % MINUTE), at=at, lost=2)
    store.writer.note(entry_of("of a later opctl"))
    store.writer.commit()

    def told():
        with layout.open_session(store.root, "current") as session:
            journal = layout.read_journal(session)
        hours = [journal.accounting(NOON + n * HOUR, NOON + (n + 1) * HOUR) for n in range(5)]
        return len(journal.entries), ([*map(vars, journal.spans())], hours, journal.entries[-1])

    entries, facts = told()
    maintain(store, NOON + 2 * DAY)

    assert entries > 240
    assert told() == (13, facts)
    put(store, "/a", {1: 1}, NOON + 2 * DAY)
    assert told()[0] == 14


def test_changes_of_rate_age_with_their_slices_and_stops_stay(store):
    def note(kind, at, frequency=None):
        on = {
            "host": "node1",
            "events": [{"name": "cpu-clock", "frequency": frequency}],
            "filter": {},
        }
        with clock_at(at):
            store.writer.note(entry_of(kind, on if frequency else None))

    for minute in range(180):
        at = NOON + HOUR + minute * MINUTE
        if minute != 100:
            note("on", at + 1, 100 + minute)
            put(store, "/a", {1: 1}, at)
            note("off", at + MINUTE - 1)
    store.writer.commit()

    def spans(now):
        assert maintain(store, now).problem is None
        profile = sound(store.path)
        assert profile.total == profile.report()["accounting"]["stored"] == 179
        return [
            (
                (span.start_ns - NOON - HOUR) // MINUTE,
                (span.end_ns + 1 - NOON - HOUR) // MINUTE,
                span.on.events[0]["frequency"],
            )
            for span in profile.coverage.spans[1:]
        ]

    assert len(spans(NOON + DAY)) == 179
    hours = [(0, 60, None), (60, 100, None), (101, 120, None), (120, 180, None)]
    assert spans(NOON + 2 * DAY) == hours
    assert spans(NOON + 40 * DAY) == [(0, 100, None), (101, 180, None)]
    assert (store.path / "samples/current/journal").stat().st_size < 1500
