"""A question about a time or a job covers every session that holds it, and counts nothing twice."""

import json
import os
import shutil
from unittest import mock

import pytest

import opctl
from opanalysis.archives.writing import write_archive
from opanalysis.load import job_archives, verification
from opcore import locations
from opcore.store import access, blocks, journal, layout, owned, served
from opcore.store.descriptor_passing import descriptor_client_for
from opcore.store.samplefile import SampleFile
from opctl.cli import main
from tests.support.entries import entry_of
from tests.support.maintenance import maintain
from tests.support.serving import Served
from tests.support.stores import MINUTE, NOON, clock_at, counts, writing

SECOND, HOUR, DAY = MINUTE // 60, 60 * MINUTE, 1440 * MINUTE
ME = os.geteuid()


def run(store, name, samples, at=NOON, job="7", host="node1", offset=1, **counters):
    """One span of sampling, of half a minute, with the samples of one program."""
    store.begin(at=at + offset, host=host)
    series = counts(f"/bin/{name}", {1: samples}, owner=ME, start=at, job=job)
    store.flush(series, at=at + offset + MINUTE // 2, **counters)
    with clock_at(at + offset + MINUTE // 2):
        store.writer.note(entry_of("off"))
        store.writer.commit()


def save(store, name):
    owned.save_current(store.root, name)
    store.writer.forget_session()


def reset(store):
    owned.discard_current(store.root)
    store.writer.forget_session()


def by_program(profile):
    return {row["image"].removeprefix("/bin/"): row["samples"] for row in profile.rows()}


def sessions_of(profile):
    return [name for store in profile.context()["stores"] for name in store["sessions"]]


@pytest.fixture
def command(capsys):
    def printed(*words):
        with mock.patch("sys.argv", ["opctl", *map(str, words), "--json"]):
            assert not main()
        return json.loads(capsys.readouterr().out)

    return printed


@pytest.fixture
def week(scratch):
    """Job 7 is cut in two by the first nightly save."""
    with writing(scratch / "store") as store:
        store.path = str(scratch / "store")
        run(store, "monday", 100, lost=1)
        save(store, "night-1")
        run(store, "tuesday", 20, NOON + DAY, lost=2)
        save(store, "night-2")
        run(store, "friday", 3, NOON + 4 * DAY, job="8", lost=4)
        yield store


@pytest.fixture(params=["directly", "through the daemon"])
def either(request, week, scratch):
    if request.param == "directly":
        yield week
        return
    with (
        Served(scratch / "socket", week.root) as server,
        mock.patch("opcore.locations.socket_candidates", return_value=[server.path]),
        mock.patch.object(access, "open_for_reading", served.open_served),
    ):
        yield week
        descriptor_client_for(week.path).connect().close()


@pytest.mark.parametrize(
    ("selection", "expected", "sessions"),
    [
        ({}, {"friday": 3}, ["current"]),
        (
            {"since": 0},
            {"monday": 100, "tuesday": 20, "friday": 3},
            ["night-1", "night-2", "current"],
        ),
        ({"until": (NOON + HOUR) // SECOND}, {"monday": 100}, ["night-1"]),
        ({"at": "2026-01-02T12:00Z"}, {"tuesday": 20}, ["night-2"]),
        ({"job": 7}, {"monday": 100, "tuesday": 20}, ["night-1", "night-2"]),
        ({"job": 7, "session": "night-2"}, {"tuesday": 20}, ["night-2"]),
        ({"since": 0, "session": "current"}, {"friday": 3}, ["current"]),
    ],
)
def test_which_sessions_answer(either, selection, expected, sessions):
    profile = opctl.load(either.path, **selection)

    assert (by_program(profile), sessions_of(profile)) == (expected, sessions)
    assert profile.warnings == []


def test_jobs_lists_those_of_saved_sessions(week, command):
    jobs = command("jobs", "--session-dir", week.path)["jobs"]

    assert [(job["job"], job["samples"]) for job in jobs] == [("7", 120), ("8", 3)]


def test_an_hour_of_a_long_history_reads_only_the_journals_around_it(either):
    for day in range(5, 25):
        save(either, f"night-{day}")
        run(either, f"day{day}", 1, NOON + day * DAY)

    with (
        mock.patch("opctld.server.user_view._MAX_OPEN_SESSIONS", 8),
        mock.patch("opanalysis.load.source_reader.layout", wraps=layout, CURRENT="current") as used,
    ):
        profile = opctl.load(either.path, at="2026-01-11T12:00Z")

    assert by_program(profile) == {"day10": 1}
    assert used.read_journal.call_count == 4  # That day, its neighbours, and `current`.


def test_an_empty_time_is_explained_by_all_sessions(week):
    assert opctl.load(week.path, at="2026-01-04T06:00Z").why_empty.startswith("sampling was off")
    assert "only from 2026-01-0" in opctl.load(week.path, at="2025-01-01").why_empty


def test_a_session_whose_clock_was_put_back_is_not_passed_over(week):
    save(week, "night-3")
    run(week, "future", 1, NOON + 900 * DAY)
    run(week, "sunday", 9, NOON + 6 * DAY)
    save(week, "night-4")

    assert by_program(opctl.load(week.path, at="2026-01-07T12:00Z")) == {"sunday": 9}


def test_runs_of_record_in_one_slice_add_up_and_keep_their_times(tmp_path):
    with writing(tmp_path) as store:
        run(store, "app", 5)
        save(store, "previous")
        run(store, "app", 6, offset=40 * SECOND)

    assert opctl.load(tmp_path, since=0).total == 11
    assert opctl.load(tmp_path, since=NOON // SECOND + 35).total == 6


def test_a_copied_session_counts_once_unless_it_is_named(week):
    shutil.copytree(f"{week.path}/samples/night-1", f"{week.path}/samples/backup")

    report = opctl.load(week.path, since=0).report()

    assert (report["total"], report["accounting"]["lost"]) == (123, 7)
    assert opctl.load(week.path, session="night-1,backup").total == 200


def test_an_import_counts_unless_the_daemon_sampled_the_same_run(week, tmp_path):
    with writing(tmp_path) as other:
        run(other, "monday", 50, offset=2)
        other.flush(counts("/bin/unseen", {1: 4}), at=NOON + MINUTE // 2)
    path = tmp_path / "samples/current/journal"
    data, entry = path.read_bytes(), journal.encode_entry(entry_of("import", {}, 0), 0)
    path.write_bytes(data[: blocks.PREAMBLE_SIZE] + entry + data[blocks.PREAMBLE_SIZE :])
    shutil.copytree(path.parent, f"{week.path}/samples/imported")

    profile = opctl.load(week.path, at="2026-01-01T12:00Z")

    assert by_program(profile) == {"monday": 100, "unseen": 4}
    assert ["--session imported" in warning for warning in profile.warnings] == [True]


@pytest.mark.parametrize("is_compacted", [False, True])
def test_an_archive_beside_its_store_counts_once(week, tmp_path, is_compacted):
    write_archive(opctl.load(week.path, since=0), tmp_path / "all")
    run(week, "friday", 30, NOON + 4 * DAY, job="8", offset=40 * SECOND)
    owned.remove_saved(week.root, "night-1")
    if is_compacted:
        maintain(week, NOON + 9 * DAY)

    profile = opctl.load(week.path, archive=tmp_path / "all", since=0)

    assert by_program(profile) == {"monday": 100, "tuesday": 20, "friday": 33}
    assert profile.report()["accounting"].items() >= {"stored": 153, "lost": 7}.items()


def test_of_two_archives_that_share_a_slice_the_fuller_counts(tmp_path):
    with writing(tmp_path / "store") as store:
        store.begin(at=NOON - 1)
        for name, seconds in (("early", 10), ("late", 20)):
            store.flush(counts("/bin/app", {1: 5}), at=NOON + seconds * SECOND)
            write_archive(opctl.load(tmp_path / "store"), tmp_path / name)

    assert opctl.load(archive=[tmp_path / "early", tmp_path / "late"]).total == 10


def test_archives_of_recordings_side_by_side_add_up(tmp_path):
    for rank in (1, 2):
        with writing(tmp_path / f"store{rank}") as store:
            run(store, "app", 5, offset=rank)
        write_archive(opctl.load(tmp_path / f"store{rank}"), tmp_path / f"archive{rank}")

    assert opctl.load(archive=tmp_path / "archive*").total == 10


def test_a_job_in_the_store_and_in_archives_is_whole_and_counts_once(
    week, tmp_path, monkeypatch, command
):
    monkeypatch.setenv("OPCTL_SESSION_DIR", week.path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (folder := tmp_path / f"jobs/{ME}/7").mkdir(parents=True)
    with writing(tmp_path / "node2") as other:
        run(other, "elsewhere", 1000, host="node2")
    write_archive(opctl.load(tmp_path / "node2"), folder / "node2.tar.zst")
    write_archive(opctl.load(week.path, session="night-1"), folder / "node1.tar.zst")

    with mock.patch.object(
        job_archives, "read_config", return_value={"job_archives": f"{tmp_path}/jobs/%U"}
    ):
        assert by_program(opctl.load(job=7)) == {"elsewhere": 1000, "monday": 100, "tuesday": 20}
        jobs = command("jobs")["jobs"]

    assert [(job["job"], job["samples"]) for job in jobs] == [("7", 1120), ("8", 3)]


def interrupted(change, at_file):
    """Make the change just before that sample file is read."""
    calls, read = iter(range(10**6)), SampleFile.read

    def reading(*arguments):
        if next(calls) == at_file:
            change()
        return read(*arguments)

    return mock.patch.object(SampleFile, "read", reading)


CHANGES = {
    "save": lambda store: save(store, "night-3"),
    "reset": reset,
    "remove": lambda store: owned.remove_saved(store.root, "night-2"),
}


@pytest.mark.parametrize("at_file", range(3))
@pytest.mark.parametrize("change", CHANGES)
def test_a_report_sees_the_store_before_or_after_a_change(either, change, at_file):
    def changing():
        CHANGES[change](either)
        run(either, "saturday", 4000, NOON + 5 * DAY)

    before = by_program(opctl.load(either.path, since=0))
    with interrupted(changing, at_file):
        profile = opctl.load(either.path, since=0)
    after = by_program(opctl.load(either.path, since=0))

    # A flush to a session that stays is no change of the store's state: it may be seen or not.
    allowed = [before, after, before | {"saturday": 4000}][: 3 if change == "remove" else 2]
    assert by_program(profile) in allowed
    assert profile.warnings == []


def test_a_rotation_doubles_no_run(week, command):
    def rotate():
        owned.set_current_aside(week.root)
        week.writer.forget_session()
        run(week, "saturday", 4000, NOON + 5 * DAY)

    save(week, "previous")
    run(week, "sunday", 50, NOON + 4 * DAY + HOUR)
    with interrupted(rotate, 0):
        profile = opctl.load(week.path, session="current,previous")
    assert by_program(profile) == {"saturday": 4000, "sunday": 50}

    with interrupted(rotate, 0):
        sides = command("diff", "current", "previous", "--session-dir", week.path)
    assert sides["old"]["total"] == sides["new"]["total"] == 4000


def test_verify_finds_no_damage_in_a_session_that_is_removed_meanwhile(week):
    with interrupted(lambda: owned.remove_saved(week.root, "night-1"), 0):
        assert verification.verify(week.path).problems == []


@pytest.fixture
def leftover(week, tmp_path, monkeypatch):
    """./opctl_data has two runs of Friday, of which the first was in job 9."""
    monkeypatch.delenv("OPCTL_SESSION_DIR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(locations.session_directory, "__defaults__", (None, week.path))
    monkeypatch.setattr(
        job_archives, "read_config", lambda _: {"job_archives": f"{tmp_path}/jobs/%U"}
    )
    with writing(tmp_path / "opctl_data") as store:
        run(store, "older", 8, NOON + 4 * DAY - HOUR, job="9")
        save(store, "previous")
        run(store, "recorded", 9, NOON + 4 * DAY, job=None, offset=2)
    return {"local": str(tmp_path / "opctl_data"), "service": week.path}


@pytest.mark.parametrize(
    ("selection", "store", "total", "warning"),
    [
        ({}, "local", 9, None),
        ({"session": "previous"}, "local", 8, None),
        ({"session": "night-1"}, "service", 100, None),
        ({"job": 7}, "service", 120, None),
        ({"job": 9}, "local", 8, None),
        ({"job": [7, 9]}, "service", 120, "job 9 has no samples in what was read"),
        ({"at": "2026-01-02T12:00Z"}, "service", 20, None),
        ({"at": "2026-01-05T12:00Z"}, "service", 3, "a recording of that time is left out"),
        ({"at": "2026-01-05T11:00Z"}, "local", 8, None),
        ({"image": "friday"}, "local", 0, "the service's store is another"),
    ],
)
def test_which_default_store_answers(leftover, selection, store, total, warning):
    report = opctl.load(**selection).report()

    assert ([one["path"] for one in report["stores"]], report["total"]) == (
        [leftover[store]],
        total,
    )
    assert [told.partition(":")[0] for told in report["warnings"]] == [warning] * bool(warning)


def test_listings_cover_both_default_stores(leftover, command):
    assert [job["job"] for job in command("jobs")["jobs"]] == ["7", "9", "8"]
    assert [(one["store"], one["name"]) for one in command("sessions")["sessions"]] == [
        *((leftover["local"], name) for name in ("current", "previous")),
        *((leftover["service"], name) for name in ("current", "night-1", "night-2")),
    ]


@pytest.mark.parametrize(("old", "store"), [("previous", "local"), ("night-1", "service")])
def test_both_sides_of_a_diff_are_of_one_store(leftover, command, old, store):
    sides = command("diff", old, "current")

    assert [sides[side]["stores"][0]["path"] for side in ("old", "new")] == [leftover[store]] * 2
