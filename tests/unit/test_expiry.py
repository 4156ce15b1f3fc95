"""--retention and --max-disk remove what they should, and nothing else."""

import contextlib
import errno
import time
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import pytest

import opctl
from opanalysis.load.inventory import list_sessions
from opcore.errors import StoreError, UsageError
from opcore.settings import Settings
from opcore.store import owned
from opcore.store.folder import DISK_BLOCK_BYTES
from opctld.maintenance.retention_clock import RetentionClock
from opctld.maintenance.scheduler import Maintenance
from opctld.maintenance.tiers import DAY_NS as DAY
from opctld.maintenance.tiers import HOUR_NS as HOUR
from opctld.resolve.images import Images
from tests.support.maintenance import (
    MB,
    disk_usage,
    keep,
    maintain,
    maintained,
    noise,
    put,
    sample_file,
    slices,
    some_history,
    sound,
    steps,
)
from tests.support.stores import MINUTE, NOON, writing


@pytest.fixture
def store(tmp_path):
    with maintained(tmp_path) as store:
        yield store


def test_retention_bounds_the_journal_and_accounts_for_what_it_removes(store):
    sizes = []
    for day in range(12):
        store.begin(at=NOON + day * DAY)
        for owner in (1, None):
            put(store, "/a", {1: 5}, NOON + day * DAY, owner=owner)
        status = maintain(store, NOON + day * DAY + 2 * HOUR, retention="3d")
        sizes.append((store.path / "samples/current/journal").stat().st_size)

    report = sound(store.path).report()
    assert (report["total"], status.expired, status.oldest) == (30, 90, (NOON + 9 * DAY) / 1e9)
    assert (report["accounting"]["stored"], report["accounting"]["expired"]) == (120, 90)
    assert list_sessions(str(store.path))[0].samples == 30
    assert sizes[-1] <= sizes[5] + 20


def test_samples_that_arrive_after_their_time_expired_are_counted_too(store):
    put(store, "/a", {1: 1}, NOON)
    maintain(store, NOON + 9 * DAY, retention="1d")
    put(store, "/a", {1: 10}, NOON)

    assert sound(store.path).total == 10
    assert maintain(store, NOON + 9 * DAY, retention="1d").expired == 11
    assert not list(store.path.rglob("*.samples"))


def test_max_disk_takes_the_oldest_of_the_largest_user(store):
    put(store, "/modest", noise(0), NOON - HOUR, owner=1)
    for minute in range(100):
        put(store, "/greedy", noise(minute), NOON + minute * MINUTE, owner=2)

    status = maintain(store, NOON + 2 * HOUR, max_disk="1M")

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

    maintain(store, NOON + 4 * HOUR, max_disk="1M")

    owners = Counter(series.owner for series in sound(store.path).series)
    assert owners[1] == 1
    assert owners[2] == len(list(store.path.glob("images/*"))) - 1 > 50
    assert disk_usage(store.path) <= MB


def test_running_program_keeps_its_file_and_pushes_out_nobody_else(store):
    put(store, "/modest", noise(0), NOON - HOUR, owner=1)
    store.needed.append(keep(store, "/huge", 2 * MB))
    put(store, store.needed[0], {1: 1}, NOON, owner=2)

    assert "running programs" in maintain(store, NOON + HOUR, max_disk="1M").problem
    assert {series.owner for series in sound(store.path).series} == {1}
    store.needed.clear()
    assert maintain(store, NOON + HOUR, max_disk="1M").problem is None


def test_pass_is_due_once_the_store_is_full_with_files_that_nothing_refers_to(store):
    store.needed.append(keep(store, "/running", MB // 2))
    settings = Settings.parse({"max_disk": "1M"})
    while not store.maintenance.step(settings):
        pass

    put(store, "/a", noise(0, 190_000), NOON)
    while not store.maintenance.step(settings):
        pass

    assert store.maintenance.status().passes == 2


def data_usage(path):
    """Return the disk usage without what the file system adds, such as ext4's extent trees."""
    sizes = ((one.stat().st_size, one.is_dir()) for one in path.rglob("*"))
    return sum(size if is_folder else size + -size % DISK_BLOCK_BYTES for size, is_folder in sizes)


@pytest.mark.parametrize("files", [1, 40, 200])
def test_store_that_grows_by_small_flushes_never_rests_above_the_bound(store, files):
    settings, began = Settings.parse({"max_disk": "1M"}), time.time_ns() // MINUTE * MINUTE
    put(store, "/a", noise(0, 200_000), began - HOUR)

    for number in range(200):
        put(store, f"/b{number % files}", noise(number, 700), began + number * MINUTE)
        while not store.maintenance.step(settings):
            pass

        assert max(store.maintenance.status().bytes, data_usage(store.path)) <= MB
    assert store.maintenance.status().expired > 0
    assert store.maintenance.status().passes < 20


def test_flush_just_after_a_pass_that_left_no_room_is_expired_too(store):
    put(store, "/a", noise(0, 400_000), NOON)
    settings = Settings.parse({"max_disk": str(disk_usage(store.path) + 8 * DISK_BLOCK_BYTES)})
    while not store.maintenance.step(settings):
        pass

    put(store, "/a", noise(0, 1000), NOON + HOUR)
    while not store.maintenance.step(settings):
        pass

    assert store.maintenance.status().bytes <= settings.max_disk


def test_size_between_passes_counts_new_owners_and_job_records(store):
    put(store, "/a", {1: 1}, NOON)
    before, counted = data_usage(store.path), store.writer.written_bytes

    for number in range(300):
        put(store, "/a", {1: 1}, NOON + number * MINUTE, owner=number % 20, job=str(number))

    counted = store.writer.written_bytes - counted
    # The 20 new folders take no blocks on some file systems.
    assert 0 <= counted - (data_usage(store.path) - before) <= 20 * DISK_BLOCK_BYTES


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
        maintain(store, NOON, retention="1d")
        owned.prune_kept(store.root)
        assert [path.stem for path in store.path.glob("images/*")] == [image.binary]

    maintain(store, NOON, retention="1d")
    assert not list(store.path.glob("images/*"))


def test_saved_session_stays_whole_until_it_is_removed(tmp_path):
    with writing(tmp_path) as store:
        store.maintenance = Maintenance(store.root, store.writer, Images(store.root), list)
        for _ in range(2):
            put(store, keep(store, "/a", 2 * MB), {1: 1}, NOON)
        owned.save_current(store.root, "old")
        store.writer.forget_session()
        saved = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        put(store, "/b", {1: 1}, NOON + 50 * DAY)

        status = maintain(store, NOON + 50 * DAY, max_disk="1M", retention="1d")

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
        failed = maintain(store, NOON + 2 * HOUR, max_disk="1M")
    assert "No space" in failed.problem
    assert not list(store.path.rglob(".*"))
    status = maintain(store, NOON + 2 * HOUR, max_disk="1M")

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
    assert "replaced" in store.maintenance.status().problem


def test_save_in_the_middle_of_a_pass_ends_it(store):
    some_history(store)
    settings = Settings()
    with mock.patch("opctld.maintenance.scheduler._STEP_SECONDS", 0):
        while not list(store.path.rglob(".draft*")):
            store.maintenance.step(settings)
        owned.save_current(store.root, "saved")
        store.writer.forget_session()
        while not store.maintenance.step(settings):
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
        mock.patch("opctld.maintenance.retention_clock.time", shown),
        mock.patch("opcore.proc.boot_id", return_value=boot),
    ):
        yield


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("step", "wait"), [(5 * HOUR, HOUR), (999 * DAY, 3 * DAY)])
def test_step_of_the_clock_counts_only_once_it_has_lasted(store, restarts, step, wait):
    clock = RetentionClock(store.root)

    def error_at(since_boot, shown_error):
        with clocks(since_boot, NOON + since_boot + shown_error):
            return (RetentionClock(store.root) if restarts else clock).now_ns() - NOON - since_boot

    assert error_at(0, 0) == 0
    assert error_at(MINUTE, step) == 0
    assert error_at(2 * MINUTE, -step) == -step
    assert error_at(3 * MINUTE, 0) == 0
    assert error_at(DAY, step) == error_at(DAY + wait - 1, step) == 0
    assert error_at(DAY + wait, step) == step


def test_boot_with_a_clock_years_ahead_expires_nothing(store):
    put(store, "/a", {1: 1}, NOON)

    def expired(maintenance, retention="30d"):
        while not maintenance.step(Settings.parse({"retention": retention})):
            pass
        return maintenance.status().expired

    with clocks(9 * DAY, NOON + DAY):
        assert expired(store.maintenance) == 0
    for boot in ("second", "third"):
        with clocks(MINUTE, NOON + 999 * DAY, boot):
            maintenance = Maintenance(store.root, store.writer, store.images, list)
            assert expired(maintenance) == 0
    with clocks(HOUR, NOON + 999 * DAY, "third"):
        assert expired(maintenance, "31d") == 1
