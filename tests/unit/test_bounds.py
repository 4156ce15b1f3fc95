"""A new store has bounds that cover its nightly sessions, and an older one loses nothing."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

import opctl
from opanalysis.load.verification import verify
from opcore.settings import Settings
from opcore.store import layout, owned
from opcore.store.bounds import Bounds
from opctld.maintenance.tiers import DAY_NS as DAY
from opctld.maintenance.tiers import HOUR_NS as HOUR
from tests.support.maintenance import MB, disk_usage, keep, maintain, maintained, noise, put
from tests.support.stores import MINUTE, NOON, writing

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1-full"


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A new store, whose default bound is 1M."""
    monkeypatch.setattr("opcore.store.bounds._MAX_DISK", MB)
    with maintained(tmp_path) as store:
        yield store


def save(store, name):
    owned.save_current(store.root, name)
    store.writer.forget_session()
    store.writer.commit()


def flood(store, start, minutes=100, owner=2):
    for minute in range(minutes):
        put(store, "/greedy", noise(start + minute), start + minute * MINUTE, owner=owner)


def by_owner(path):
    assert verify(str(path)).problems == []
    counted = Counter()
    for name in sessions(path):
        for series in opctl.load(path, session=name).series:
            counted[series.owner] += series.histogram.samples
    return counted


def sessions(path):
    return sorted(folder.name for folder in (path / "samples").iterdir())


def test_new_store_is_bounded_also_for_the_next_daemon(store):
    assert maintain(store, NOON).max_bytes == MB
    flood(store, NOON)
    del store.maintenance

    status = maintain(store, NOON + 2 * HOUR)

    assert (status.notice, status.problem, status.expired > 0) == (None, None, True)
    assert 0.8 * MB < disk_usage(store.path) <= MB


@pytest.mark.parametrize("chosen", [{"max_disk": "none"}, {"max_disk": "1G"}, {"retention": "9d"}])
def test_history_that_a_forgotten_option_allowed_does_not_fall_to_the_default(store, chosen):
    flood(store, NOON)
    assert maintain(store, NOON + 2 * HOUR, **chosen).expired == 0
    del store.maintenance

    status = maintain(store, NOON + 2 * HOUR)

    assert status.expired == 0
    assert MB < status.bytes < status.max_bytes < 4 * status.bytes


def test_released_store_gets_no_bound_and_is_told_how_to_opt_in(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("opcore.store.bounds._MAX_DISK", MB)
    path = shutil.copytree(RELEASED, tmp_path / "store")
    with writing(path) as store:
        flood(store, NOON + 900 * DAY)
        before = by_owner(path)
        for _ in range(2):
            status = maintain(store, NOON + 900 * DAY + 2 * HOUR)

        assert (status.max_bytes, by_owner(path)) == (None, before)
        assert 'max_disk = "1M"' in status.notice
        assert caplog.text.count(status.notice) == 1
        declined = dict.fromkeys(("max_disk", "bounded_sessions", "max_job_archives"), "none")
        assert maintain(store, NOON + 900 * DAY + 2 * HOUR, **declined).notice is None
        assert Bounds.load(store.root) is None


@pytest.mark.parametrize("content", ["", "[]", '{"max_disk": 1}', '{"max_disk": -5000000}'])
def test_damaged_defaults_delete_nothing(store, content):
    flood(store, NOON)
    (store.path / "bounds.json").write_text(content)
    del store.maintenance

    status = maintain(store, NOON + 2 * HOUR)

    assert (status.expired, status.max_bytes, bool(status.notice)) == (0, None, True)


def test_nightly_sessions_stay_within_the_bound_at_the_cost_of_the_largest_user(store):
    put(store, keep(store, "/baseline", 10), {1: 7}, NOON - DAY, owner=3)
    save(store, "baseline")
    for day in range(5):
        put(store, keep(store, "/modest", 10, day), {1: 1}, NOON + day * DAY, owner=1)
        flood(store, NOON + day * DAY, minutes=40)
        save(store, f"nightly-2026-01-0{day + 1}")
        status = maintain(store, NOON + day * DAY + HOUR)
        assert (status.problem, disk_usage(store.path) <= MB) == (None, True)

    counted = by_owner(store.path)
    assert (counted[1], counted[3], len(list(store.path.glob("images/*")))) == (5, 7, 6)
    assert counted[2] + status.expired == 5 * 40 * len(noise(0))
    assert opctl.load(store.path, session="nightly-2026-01-05", user=2).total == 40 * len(noise(0))


def test_question_about_a_time_finds_the_rest_of_a_nightly_session(store):
    put(store, "/a", {1: 1}, NOON)
    put(store, "/a", {1: 10}, NOON + 8 * DAY)
    save(store, "nightly-2026-01-09")

    assert maintain(store, NOON + 9 * DAY, retention="8d").expired == 1
    assert opctl.load(store.path, since=(NOON + 7 * DAY) // 10**9).total == 10


def test_nightly_session_goes_once_all_of_it_has_expired(store):
    for day in range(3):
        put(store, "/a", {1: 1}, NOON + day * DAY)
        save(store, f"nightly-2026-01-0{day + 1}")

    maintain(store, NOON + 3 * DAY, retention="36h")

    assert sessions(store.path) == ["current", "nightly-2026-01-03"]


def test_older_stores_nightly_sessions_expire_only_once_they_are_listed(tmp_path):
    with writing(tmp_path) as store:
        flood(store, NOON)
        save(store, "nightly-2026-01-01")

        assert maintain(store, NOON + 2 * HOUR, max_disk="1M").expired == 0
        status = maintain(store, NOON + 2 * HOUR, max_disk="1M", bounded_sessions="nightly-*")

    assert (status.problem, status.expired > 0, disk_usage(tmp_path) <= MB) == (None, True, True)


def test_unfinished_flush_in_a_nightly_session_is_not_merged_into_it(store):
    put(store, "/a", {1: 1}, NOON)
    journal = store.path / "samples/current/journal"
    committed = journal.read_bytes()
    put(store, "/a", {1: 10}, NOON + MINUTE)
    journal.write_bytes(journal.read_bytes()[: len(committed) + 5])
    save(store, "nightly-2026-01-01")

    assert maintain(store, NOON + 3 * DAY).problem is None
    assert by_owner(store.path) == {0: 1}


def test_kept_file_that_only_a_part_refers_to_stays(store):
    image = keep(store, "/rank", 10)
    put(store, image, {1: 1}, NOON)
    save(store, "run")
    put(store, "/daemons", {1: 10}, NOON)
    save(store, "nightly-2026-01-01")
    parts = store.path / "samples/nightly-2026-01-01" / layout.PARTS
    parts.mkdir()
    (store.path / "samples/run").rename(parts / "rank0")

    assert maintain(store, NOON + 9 * DAY, retention="1d").problem is None

    assert [path.stem for path in store.path.glob("images/*")] == [image.binary]
    assert by_owner(store.path) == {0: 1}


def test_another_hosts_directory_does_not_count(store):
    put(store, "/a", {1: 1}, NOON)
    (store.path / "hosts/other").mkdir(parents=True)
    (store.path / "hosts/other/reserve").write_bytes(bytes(2 * MB))

    status = maintain(store, NOON)

    assert (status.problem, status.bytes < MB) == (None, True)


def test_bounds_read_back_as_written():
    for values in ({}, {"max_disk": "none", "bounded_sessions": "none", "max_job_archives": "3G"}):
        settings = Settings.parse(values)
        assert Settings.parse(json.loads(json.dumps(settings.as_written()))) == settings
    assert Bounds(5, ("a",), 6).under(settings) == Bounds(0, (), 3 << 30)
