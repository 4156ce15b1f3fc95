"""Job records and their index: what is found, at what cost, by whom, and after which faults."""

import errno
import os
import shutil
from unittest import mock

import pytest

import opctl
from opcore.errors import NewerFormat, StoreError
from opcore.store import job_files, layout, owned, user_view
from opcore.store.job_files import JobReader
from opcore.store.job_record import JobRecord
from opctld.flush.writer import SessionWriter
from opctld.maintenance.tiers import DAY_NS as DAY
from opctld.server.user_view import UserView
from tests.support.maintenance import disk_usage, maintain, maintained, put, sound
from tests.support.stores import MINUTE, NOON

TODAY = NOON // DAY


def record(job, start=NOON, length=MINUTE, **fields):
    fields = {"host": "node1", "owner": 7} | fields
    return JobRecord(job=str(job), start_ns=start, end_ns=start + length, **fields)


@pytest.fixture
def store(tmp_path):
    with maintained(tmp_path) as store:
        yield store


@pytest.fixture
def session(store):
    with layout.open_session(store.root, "current") as session:
        yield session


@pytest.fixture
def jobs(store):
    return store.path / "samples/current/jobs"


def found(session, job):
    reader = JobReader(session)
    records = reader.find(str(job))
    assert reader.problems == []
    return records


def listed(session, *arguments):
    reader = JobReader(session)
    records = reader.between(*arguments)
    assert reader.problems == []
    return records


def test_session_without_records_has_none_and_is_not_changed(session, jobs):
    job_files.append(session, [])

    assert (found(session, 1), listed(session), os.listdir(jobs)) == ([], [], ["complete"])


def test_later_record_supersedes_that_of_its_own_cluster_and_host_alone(session):
    others = [record(1, host="node2"), record(1, cluster="beta"), record(2)]
    job_files.append(session, [record(1, is_running=True), *others])
    final = record(1, length=2 * MINUTE, cpu_ns=5)

    job_files.append(session, [record(1, cpu_ns=4), final])

    assert found(session, 1) == [final, *others[:2]]
    assert listed(session) == [final, *others]
    assert found(session, 3) == []


def test_job_is_listed_in_its_latest_state_on_every_day_that_it_ran(session):
    job_files.append(session, [record(1, is_running=True)])
    final = record(1, length=3 * DAY, cpu_ns=5)
    job_files.append(session, [final])

    days = [listed(session, NOON + n * DAY, NOON + n * DAY + MINUTE) for n in range(-1, 5)]

    assert days == [[], [final], [final], [final], [final], []]


def test_record_that_moved_to_another_day_or_owner_is_gone_from_the_old(session):
    job_files.append(session, [record(1), record(2, owner=None)])
    requeued, owned_now = record(1, NOON + 5 * DAY), record(2, owner=8)

    job_files.append(session, [requeued, owned_now])

    assert listed(session, NOON, NOON + DAY) == [owned_now]
    assert [listed(session, None, None, [owner]) for owner in (None, 7, 8)] == [
        [],
        [requeued],
        [owned_now],
    ]


def test_wrong_clock_makes_a_bounded_number_of_days(session, jobs):
    unset, stepped_back = record(1, 0, NOON), record(2, NOON, -MINUTE)

    with mock.patch.object(job_files, "_MAX_DAYS", 3):
        job_files.append(session, [unset, stepped_back])

    assert listed(session, NOON - MINUTE, NOON + 1) == [unset, stepped_back]
    assert len(list(jobs.glob("*/*.jobs"))) == 3


def reads_of(action):
    with mock.patch("os.pread", wraps=os.pread) as pread:
        action()
    return pread.call_count, sum(call.args[1] for call in pread.call_args_list)


def test_lookup_reads_no_more_among_thousands_of_jobs_and_they_share_their_files(session, jobs):
    job_files.append(session, [record(n) for n in range(200)])
    few = reads_of(lambda: [found(session, n) for n in range(100)])

    for start in (200, 600, 1800):  # The index grows each time.
        job_files.append(session, [record(n) for n in range(start, 3 * start)])
    many = reads_of(lambda: [found(session, n) for n in range(100)])

    assert many[0] <= 1.1 * few[0]
    assert many[1] <= 1.1 * few[1]
    assert len(listed(session)) == 5400
    assert {path.name for path in jobs.rglob("*")} == {str(TODAY), "7.jobs", "complete", "index"}


def test_span_opens_only_its_days_and_an_owner_only_their_files(session):
    job_files.append(
        session,
        [record(f"{n}.{uid}", NOON + n * DAY, owner=uid) for n in range(9) for uid in (7, 8)],
    )

    with mock.patch.object(layout, "reading", wraps=layout.reading) as reading:
        records = listed(session, NOON + 3 * DAY, NOON + 4 * DAY + 1, [8])

    assert [one.job for one in records] == ["3.8", "4.8"]
    assert [(os.path.basename(c.args[0].path), c.args[1]) for c in reading.call_args_list] == [
        (str(TODAY + 3), "8.jobs"),
        (str(TODAY + 4), "8.jobs"),
    ]


def test_fields_of_a_later_opctl_are_kept_but_not_shown_to_the_owner(session):
    files = ["0/slurmstepd-1.samples", "7/mine-1.samples", "77/theirs-1.samples"]
    job_files.append(session, [record(1, files=files, unknown={"gpus": [0], "cpu_ns": "much"})])

    job_files.append(session, [found(session, 1)[0].replace(oom_kills=1)])

    (stored,) = found(session, 1)
    assert (stored.unknown, stored.cpu_ns) == ({"gpus": [0], "cpu_ns": "much"}, None)
    assert user_view.job_record_of(stored, 7) == record(1, files=files[1:2], oom_kills=1)
    assert user_view.job_record_of(stored, 77) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"files": ["../../8/theirs.samples"]},
        {"files": ["7/../x.samples"]},
        {"owner": -1},
        {"owner": "7"},
        {"cpus": ["0"]},
        {"command": ["text"]},
        {"host": None},
    ],
)
def test_malformed_record_is_refused_before_anything_is_written(session, jobs, fields):
    with pytest.raises(ValueError, match="malformed"):
        job_files.append(session, [record(1), record(2, **fields)])

    assert os.listdir(jobs) == ["complete"]


def test_crash_at_any_byte_of_a_record_loses_no_other(session, jobs, tmp_path):
    job_files.append(session, [record(1)])
    path = jobs / f"{TODAY}/7.jobs"
    size, index = path.stat().st_size, (jobs / "index").read_bytes()
    job_files.append(session, [record(2)])
    data = path.read_bytes()

    for length in range(size, len(data), 7):
        path.write_bytes(data[:length])
        (jobs / "index").write_bytes(index)
        assert (listed(session), found(session, 2)) == ([record(1)], [])
        job_files.append(session, [record(3)])
        assert (listed(session), found(session, 3)) == ([record(1), record(3)], [record(3)])


@pytest.mark.parametrize("failing", [1, 2])
def test_failed_append_can_be_repeated(session, failing):
    job_files.append(session, [record(1)])
    outcomes = [None] * (failing - 1) + [OSError(errno.EIO, "Input/output error")]
    with mock.patch("os.fdatasync", side_effect=outcomes), pytest.raises(StoreError):
        job_files.append(session, [record(1, cpu_ns=1)])

    job_files.append(session, [record(1, cpu_ns=2)])

    assert found(session, 1) == listed(session) == [record(1, cpu_ns=2)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:1024]),
        lambda path: path.write_bytes(path.read_bytes()[:32].ljust(4096, b"x")),
    ],
    ids=["missing", "short", "overwritten"],
)
def test_damaged_index_loses_nothing_and_only_a_writer_mends_it(session, jobs, damage):
    job_files.append(session, [record(1, NOON + DAY), record(2)])
    job_files.append(session, [record(1)])
    damage(jobs / "index")
    before, reader = disk_usage(jobs), JobReader(session)

    assert (reader.find("1"), reader.between(NOON + DAY)) == ([record(1)], [])
    assert ("index is damaged" in reader.problems[0], disk_usage(jobs)) == (True, before)

    job_files.append(session, [record(3)])
    assert [found(session, n) for n in (1, 2, 3)] == [[record(n)] for n in (1, 2, 3)]


def test_damaged_record_is_reported_and_costs_no_other(session, jobs):
    job_files.append(session, [record(1, cpu_ns=0x41414141), record(2)])
    path = jobs / f"{TODAY}/7.jobs"
    path.write_bytes(path.read_bytes().replace(b"AAAA", b"AAAB"))
    reader = JobReader(session)

    assert (reader.find("1"), reader.between()) == ([], [record(2)])
    assert [problem.startswith(str(path)) for problem in reader.problems] == [True, True]


@pytest.mark.parametrize("name", ["index", f"{TODAY}/7.jobs"])
def test_file_of_a_newer_format_is_refused_and_left_alone(session, jobs, name):
    job_files.append(session, [record(1)])
    data = (jobs / name).read_bytes()
    (jobs / name).write_bytes(newer := data[:8] + b"\3\0\xfc\xff" + data[12:])

    with pytest.raises(NewerFormat):
        found(session, 1)
    with pytest.raises(NewerFormat):
        job_files.append(session, [record(2)])
    assert (jobs / name).read_bytes() == newer


def test_records_count_in_the_size_and_pass_through_recovery_save_and_reset(store, session):
    put(store, "/a", {1: 1}, NOON)
    job_files.append(session, [record(1)])
    store.writer = SessionWriter(store.root)
    store.writer.commit()

    status = maintain(store, NOON + 2 * DAY)

    assert (status.problem, sound(store.path).total) == (None, 1)
    assert status.bytes == pytest.approx(disk_usage(store.path), abs=4095)
    assert layout.owner_names(session) == ["0"]
    owned.save_current(store.root, "saved")
    with layout.open_session(store.root, "saved") as saved:
        assert found(saved, 1) == [record(1)]
    shutil.copytree(store.path / "samples/saved", store.path / "samples/current")
    owned.discard_current(store.root)
    assert sorted(path.parts[-3] for path in store.path.rglob("index")) == ["saved"]


def test_user_view_tells_nothing_of_others_records(store, session, jobs):
    job_files.append(session, [record(1, command=[b"secret"])])
    view = UserView(store.root)
    handle = view.open_session(8, "current")

    assert view.files(8, handle, "")["files"] == []
    assert [path for path in jobs.rglob("*") if path.stat().st_mode & 0o007] == []
    owned.save_current(store.root, "saved")
    assert view.sessions(8) == []


def test_days_go_once_they_are_older_than_the_retention_and_every_sample(store, session, jobs):
    old, lasting = record(1), record(2, length=9 * DAY)
    job_files.append(session, [old, lasting])
    put(store, "/a", {1: 1}, NOON + 9 * DAY)
    maintain(store, NOON + 10 * DAY)
    assert listed(session) == [old, lasting]

    maintain(store, NOON + 10 * DAY, retention="2d")

    assert (listed(session), found(session, 1), found(session, 2)) == ([lasting], [], [lasting])
    assert sorted(os.listdir(jobs)) == [f"{TODAY + 8}", f"{TODAY + 9}", "complete", "index"]
    assert opctl.load(store.path).total == 1


def test_nightly_session_with_only_records_stays_until_they_expire(store, session):
    job_files.append(session, [record(1)])
    owned.save_current(store.root, "nightly-2026-01-01")
    store.writer.forget_session()
    bounds = {"retention": "5d", "bounded_sessions": ["nightly-*"]}

    maintain(store, NOON + 3 * DAY, **bounds)
    assert found(session, 1) == [record(1)]

    for _ in range(2):
        maintain(store, NOON + 9 * DAY, **bounds)
    assert layout.session_names(store.root) == ["current"]
