"""Compaction and expiry change what they should, whatever comes between their steps."""

import contextlib
import errno
import os
import random
import shutil
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import pytest

import opctl
from opanalysis.inventory import list_sessions, verify
from opcore.errors import StoreError, UsageError
from opcore.settings import Settings
from opcore.store import blocks, kept, layout, owned, samplefile
from opcore.store.samplefile import ANON_IMAGE, Image
from opctld.storing import compaction
from opctld.storing.tiers import DAY_NS as DAY
from opctld.storing.tiers import HOUR_NS as HOUR
from opctld.storing.upkeep import Upkeep
from opctld.storing.waryclock import WaryClock
from opctld.tracking.images import Images
from tests.support.stores import MINUTE, NOON, clock_at, counts, stacks, writing

MB = 1 << 20


@pytest.fixture
def store(tmp_path):
    with writing(tmp_path / "store") as store:
        store.path = tmp_path / "store"
        store.images, store.needed = Images(store.root), []
        store.upkeep = Upkeep(store.root, store.writer, store.images, lambda: store.needed)
        store.begin()
        yield store


def steps(store, now, **settings):
    return store.upkeep.run(Settings.parse(settings), now)


def tend(store, now, **settings):
    for _ in steps(store, now, **settings):
        pass
    return store.upkeep.status()


def put(store, image, offsets, start, **key):
    store.flush(counts(image, offsets, start=start, **key), at=start + MINUTE // 2)


def sound(path):
    assert verify(str(path)).problems == []
    return opctl.load(path)


def slices(path):
    return sorted((s.start_ns, s.duration_ns, s.histogram.samples) for s in sound(path).series)


def sample_file(store, name):
    (path,) = store.path.glob(f"samples/current/*/{name}-*")
    return path


def disk_usage(path):
    return sum(max(s.st_size, s.st_blocks * 512) for s in map(os.lstat, path.rglob("*")))


def noise(seed, rows=4000):
    """Counts that take about 4 bytes a row."""
    return dict.fromkeys(random.Random(seed).sample(range(1 << 40), rows * 4 // 5), 1)


def keep(store, path, size, seed=0):
    data = kept.compress(random.Random(f"{path}{seed}").randbytes(size))
    return Image(path, f"{seed:040x}", None, kept.store(store.root, lambda: [data]))


def test_slices_are_minutes_for_a_day_then_hours_for_35_then_days(store):
    for start in (NOON, NOON, NOON + MINUTE, NOON + HOUR):
        put(store, "/a", {1: 1, start % 97: 2}, start)
    rows = opctl.load(store.path).rows("address")

    tend(store, NOON + DAY + HOUR - 1)
    minutes = [(NOON, MINUTE, 6), (NOON + MINUTE, MINUTE, 3), (NOON + HOUR, MINUTE, 3)]
    assert slices(store.path) == minutes
    tend(store, NOON + DAY + HOUR)
    assert slices(store.path) == [(NOON, HOUR, 9), minutes[2]]
    tend(store, NOON + 35 * DAY + 12 * HOUR - 1)
    assert slices(store.path) == [(NOON, HOUR, 9), (NOON + HOUR, HOUR, 3)]
    tend(store, NOON + 35 * DAY + 12 * HOUR)
    assert slices(store.path) == [(NOON - 12 * HOUR, DAY, 12)]
    assert opctl.load(store.path).rows("address") == rows


def test_pass_with_nothing_to_do_replaces_no_file(store):
    for minute in range(120):
        put(store, "/a", {minute: 1}, NOON + minute * MINUTE)
    tend(store, NOON + 2 * DAY, retention="47h")
    inodes = {path: path.stat().st_ino for path in store.path.rglob("*")}

    with mock.patch("os.rename", side_effect=AssertionError):
        assert tend(store, NOON + 2 * DAY, retention="47h").problem is None

    assert {path: path.stat().st_ino for path in store.path.rglob("*")} == inodes


def test_slice_that_reaches_into_the_next_hour_widens_its_own(store):
    ((address, histogram),) = counts("/a", {1: 1}, start=NOON + 56 * MINUTE).items()
    store.flush({address._replace(duration_ns=7 * MINUTE): histogram})

    tend(store, NOON + 2 * DAY)

    assert slices(store.path) == [(NOON, 63 * MINUTE, 1)]


def test_samples_keep_their_host_when_it_was_renamed(store):
    put(store, "/a", {1: 1}, NOON)
    store.begin(at=NOON + 30 * MINUTE, host="node2")
    put(store, "/a", {1: 2}, NOON + 31 * MINUTE)

    tend(store, NOON + 50 * DAY)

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

    tend(store, NOON + 2 * DAY, retention="3d")
    owned.prune_kept(store.root)
    assert all_stacks(store.path) == before
    tend(store, NOON + 3 * DAY + HOUR, retention="3d")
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
                one.writer.commit(series, stored, {0: {(pid, 1): names}} if names else {})
            if flush % 13 == 12:
                assert tend(store, NOON + flush * DAY).problem is None
                assert named(store.path) == named(tmp_path / "plain")

    assert named(store.path) == named(tmp_path / "plain")
    assert len(slices(store.path)) < len(slices(tmp_path / "plain"))


def some_history(store):
    for number in range(6):
        start = NOON + number * 40 * MINUTE
        put(store, keep(store, f"/once{number // 4}", 10), {1: 1}, start, owner=7)
        put(store, "/a", {number: 10}, start)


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
        tend(store, now, retention="2d")

    assert {sound(crashed).total for crashed in crashes} == {66, 11}
    for crashed in crashes:
        with writing(crashed) as revived:
            revived.upkeep = Upkeep(revived.root, revived.writer, Images(revived.root), list)
            assert tend(revived, now, retention="2d").expired == 55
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
    assert store.upkeep.status().problem is None


def test_reader_with_an_old_journal_misses_nothing_that_a_later_flush_was_merged_with(store):
    put(store, "/a", {1: 1}, NOON)
    real = layout.read_journal

    def overtaken(session):
        journal = real(session)
        if journal.committed == 1:
            put(store, "/a", {1: 10}, NOON)
            tend(store, NOON + 2 * DAY)
        return journal

    with mock.patch.object(layout, "read_journal", overtaken):
        assert verify(str(store.path)).problems == []


def test_journal_that_lost_its_end_does_not_take_merged_samples_along(tmp_path):
    journal = tmp_path / "samples/current/journal"
    with writing(tmp_path) as store:
        store.upkeep = Upkeep(store.root, store.writer, Images(store.root), list)
        put(store, "/a", {1: 1}, NOON)
        early = journal.read_bytes()
        put(store, "/a", {1: 10}, NOON)
        tend(store, NOON)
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

    tend(store, NOON + 2 * DAY)

    damaged = [data[block.position : block.end] for block in (first, third)]
    assert all(piece in path.read_bytes() for piece in damaged + later)
    profile = opctl.load(store.path)
    assert {s.duration_ns: s.histogram.samples for s in profile.series} == {HOUR: 1010, MINUTE: 10}
    assert len(profile.warnings) == 2


def test_file_of_a_newer_format_is_left_alone_with_all_that_it_may_cite(store):
    some_history(store)
    newer = store.path / "samples/current/0/newer.samples"
    newer.write_bytes(content := b"OPCTLSMP\x02\x00\xfd\xff" + b"whatever comes next")

    status = tend(store, NOON + 9 * DAY, retention="1d")

    assert "has format 2" in status.problem
    assert (status.expired, newer.read_bytes()) == (66, content)
    assert len(list(store.path.glob("images/*"))) == 2


def test_journal_shrinks_with_its_totals_and_spans_unchanged(store):
    for run in (NOON, NOON + 3 * HOUR):
        store.begin(at=run)
        for second in range(5, 7200, 60):
            at = run + second * 10**9
            store.flush(counts("/a", {1: 1}, start=at - at % MINUTE), at=at, lost=2)
    store.writer.note("of a later opctl")
    store.writer.commit()

    def told():
        with layout.open_session(store.root, "current") as session:
            journal = layout.read_journal(session)
        hours = [journal.accounting(NOON + n * HOUR, NOON + (n + 1) * HOUR) for n in range(5)]
        return len(journal.entries), (journal.spans(), hours, journal.entries[-1])

    entries, facts = told()
    tend(store, NOON + 2 * DAY)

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
            store.writer.note(kind, on if frequency else None)

    for minute in range(180):
        at = NOON + HOUR + minute * MINUTE
        if minute != 100:
            note("on", at + 1, 100 + minute)
            put(store, "/a", {1: 1}, at)
            note("off", at + MINUTE - 1)
    store.writer.commit()

    def spans(now):
        assert tend(store, now).problem is None
        profile = sound(store.path)
        assert profile.total == profile.report()["accounting"]["stored"] == 179
        return [
            (
                (span.start_ns - NOON - HOUR) // MINUTE,
                (span.end_ns + 1 - NOON - HOUR) // MINUTE,
                span.details["events"][0]["frequency"],
            )
            for span in profile.coverage.spans[1:]
        ]

    assert len(spans(NOON + DAY)) == 179
    hours = [(0, 60, None), (60, 100, None), (101, 120, None), (120, 180, None)]
    assert spans(NOON + 2 * DAY) == hours
    assert spans(NOON + 40 * DAY) == [(0, 100, None), (101, 180, None)]
    assert (store.path / "samples/current/journal").stat().st_size < 1500


def test_retention_bounds_the_journal_and_accounts_for_what_it_removes(store):
    sizes = []
    for day in range(12):
        store.begin(at=NOON + day * DAY)
        for owner in (1, None):
            put(store, "/a", {1: 5}, NOON + day * DAY, owner=owner)
        status = tend(store, NOON + day * DAY + 2 * HOUR, retention="3d")
        sizes.append((store.path / "samples/current/journal").stat().st_size)

    report = sound(store.path).report()
    assert (report["total"], status.expired, status.oldest) == (30, 90, (NOON + 9 * DAY) / 1e9)
    assert (report["accounting"]["stored"], report["accounting"]["expired"]) == (120, 90)
    assert list_sessions(str(store.path))[0].samples == 30
    assert sizes[-1] <= sizes[5] + 20


def test_samples_that_arrive_after_their_time_expired_are_counted_too(store):
    put(store, "/a", {1: 1}, NOON)
    tend(store, NOON + 9 * DAY, retention="1d")
    put(store, "/a", {1: 10}, NOON)

    assert sound(store.path).total == 10
    assert tend(store, NOON + 9 * DAY, retention="1d").expired == 11
    assert not list(store.path.rglob("*.samples"))


def test_max_disk_takes_the_oldest_of_the_largest_user(store):
    put(store, "/modest", noise(0), NOON - HOUR, owner=1)
    for minute in range(100):
        put(store, "/greedy", noise(minute), NOON + minute * MINUTE, owner=2)

    status = tend(store, NOON + 2 * HOUR, max_disk="1M")

    starts = [start for start, _, _ in slices(store.path)]
    assert starts == [NOON - HOUR] + [NOON + n * MINUTE for n in range(101 - len(starts), 100)]
    assert 0.8 * MB < disk_usage(store.path) == status.bytes <= MB
    assert status.problem is None


def test_many_rebuilt_binaries_count_against_whoever_ran_them(store):
    shared = keep(store, "/libc", 50_000)
    put(store, shared, {1: 1}, NOON - HOUR, owner=1)
    put(store, shared, {1: 1}, NOON - HOUR, owner=2)
    for build in range(200):
        put(store, keep(store, "/a.out", 10, build), {1: 1}, NOON + build * MINUTE, owner=2)

    tend(store, NOON + 4 * HOUR, max_disk="1M")

    owners = Counter(series.owner for series in sound(store.path).series)
    assert owners[1] == 1
    assert owners[2] == len(list(store.path.glob("images/*"))) - 1 > 50
    assert disk_usage(store.path) <= MB


def test_running_program_keeps_its_file_and_pushes_out_nobody_else(store):
    put(store, "/modest", noise(0), NOON - HOUR, owner=1)
    store.needed.append(keep(store, "/huge", 2 * MB))
    put(store, store.needed[0], {1: 1}, NOON, owner=2)

    assert "running programs" in tend(store, NOON + HOUR, max_disk="1M").problem
    assert {series.owner for series in sound(store.path).series} == {1}
    store.needed.clear()
    assert tend(store, NOON + HOUR, max_disk="1M").problem is None


def test_kept_file_that_comes_into_use_during_a_pass_stays(store):
    wanted, unwanted = keep(store, "/wanted", 10), keep(store, "/unwanted", 10)
    store.images.number_of(unwanted)

    with store.images.pruning(list) as prune:
        store.images.number_of(wanted)
        assert (prune(wanted.binary), prune(unwanted.binary)) == (False, True)

    assert (wanted in store.images, unwanted in store.images) == (True, False)


def test_kept_files_of_an_import_that_is_under_way_stay(store):
    with owned.adding_sessions(store.root):
        image = keep(store, "/imported", 10)
        tend(store, NOON, retention="1d")
        owned.prune_kept(store.root)
        assert [path.stem for path in store.path.glob("images/*")] == [image.binary]

    tend(store, NOON, retention="1d")
    assert not list(store.path.glob("images/*"))


def test_saved_session_stays_whole_until_it_is_removed(tmp_path):
    with writing(tmp_path) as store:
        store.upkeep = Upkeep(store.root, store.writer, Images(store.root), list)
        for _ in range(2):
            put(store, keep(store, "/a", 2 * MB), {1: 1}, NOON)
        owned.save_current(store.root, "old")
        store.writer.forget_session()
        saved = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        put(store, "/b", {1: 1}, NOON + 50 * DAY)

        status = tend(store, NOON + 50 * DAY, max_disk="1M", retention="1d")

    assert "opctl remove" in status.problem
    assert {path: path.read_bytes() for path in saved} == saved
    client = opctl.Client(tmp_path)
    client.remove("old")
    assert (sound(tmp_path).total, list(tmp_path.glob("images/*"))) == (1, [])
    with pytest.raises(StoreError, match="no session 'old'"):
        client.remove("old")
    with pytest.raises(UsageError):
        client.remove("current")


def test_disk_too_full_to_rewrite_costs_no_more_samples_than_need_go(store):
    for minute in range(100):
        put(store, "/a", noise(minute), NOON + minute * MINUTE)

    with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        failed = tend(store, NOON + 2 * HOUR, max_disk="1M")
    assert "No space" in failed.problem
    assert not list(store.path.rglob(".*"))
    status = tend(store, NOON + 2 * HOUR, max_disk="1M")

    assert (status.problem, status.expired) == (None, failed.expired)
    assert 0.8 * MB < status.bytes <= MB


def test_file_that_is_removed_during_its_rewrite_keeps_what_is_flushed_afterwards(store):
    for minute in range(2):
        put(store, "/a", {1: 1}, NOON + minute * MINUTE)
    work = steps(store, NOON + 2 * DAY)
    while not list(store.path.rglob(".draft*")):
        next(work)

    sample_file(store, "a").unlink()
    put(store, "/a", noise(0), NOON + 2 * DAY)
    list(work)

    assert opctl.load(store.path).total == len(noise(0))
    assert "replaced" in store.upkeep.status().problem


def test_save_in_the_middle_of_a_pass_ends_it(store):
    some_history(store)
    settings = Settings()
    with mock.patch("opctld.storing.upkeep._STEP_SECONDS", 0):
        while not list(store.path.rglob(".draft*")):
            store.upkeep.step(settings)
        owned.save_current(store.root, "saved")
        store.writer.forget_session()
        while not store.upkeep.step(settings):
            pass

    assert sound(store.path).total == 0
    assert opctl.load(store.path, session="saved").total == 66
    assert not list(store.path.rglob(".*"))


@contextlib.contextmanager
def clocks(since_boot, wall, boot="first"):
    shown = SimpleNamespace(
        time_ns=lambda: wall, clock_gettime_ns=lambda _: since_boot, CLOCK_BOOTTIME=0
    )
    with (
        mock.patch("opctld.storing.waryclock.time", shown),
        mock.patch("opctld.tracking.procfs.boot_id", return_value=boot),
    ):
        yield


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("step", "doubt"), [(5 * HOUR, HOUR), (999 * DAY, 3 * DAY)])
def test_step_of_the_clock_is_believed_only_once_it_has_lasted(store, restarts, step, doubt):
    clock = WaryClock(store.root)

    def error_at(since_boot, shown_error):
        with clocks(since_boot, NOON + since_boot + shown_error):
            return (WaryClock(store.root) if restarts else clock).now_ns() - NOON - since_boot

    assert error_at(0, 0) == 0
    assert error_at(MINUTE, step) == 0
    assert error_at(2 * MINUTE, -step) == -step
    assert error_at(3 * MINUTE, 0) == 0
    assert error_at(DAY, step) == error_at(DAY + doubt - 1, step) == 0
    assert error_at(DAY + doubt, step) == step


def test_boot_with_a_clock_years_ahead_expires_nothing(store):
    put(store, "/a", {1: 1}, NOON)

    def expired(upkeep, retention="30d"):
        while not upkeep.step(Settings.parse({"retention": retention})):
            pass
        return upkeep.status().expired

    with clocks(9 * DAY, NOON + DAY):
        assert expired(store.upkeep) == 0
    for boot in ("second", "third"):
        with clocks(MINUTE, NOON + 999 * DAY, boot):
            upkeep = Upkeep(store.root, store.writer, store.images, list)
            assert expired(upkeep) == 0
    with clocks(HOUR, NOON + 999 * DAY, "third"):
        assert expired(upkeep, "31d") == 1
