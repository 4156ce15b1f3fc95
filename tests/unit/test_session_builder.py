"""Whole sessions that are written at once, as by an import or an archive."""

from opcore.model.histogram import Histogram
from opcore.model.images import ANON_IMAGE, Image
from opcore.model.keys import Key
from opcore.store import access, job_files, samplefile
from opcore.store.builder import SessionBuilder
from opcore.store.entries import On
from opcore.store.job_files import JobReader
from opcore.store.job_record import JobRecord
from tests.support.maintenance import sound
from tests.support.stores import MINUTE, NOON

APP, LIBC, KEY = Image("/app"), Image("/libc"), Key("cpu-clock", "/app")
ON = On(time_ns=NOON, host="node1", events=[{"name": "cpu-clock"}])


def builder_in(store):
    return SessionBuilder(f"{store}/samples/current")


def samples(count, offset=1):
    return Histogram([(offset, count, 10 * count)])


def test_series_add_up_across_flushes_and_the_journal_accounts_for_them(tmp_path):
    builder, reused = builder_in(tmp_path), samples(1)
    builder.add(7, APP, NOON + MINUTE, MINUTE, KEY, reused)
    builder.add(7, APP, NOON, MINUTE, KEY, reused)
    builder.add(7, APP, NOON, MINUTE, KEY, samples(2))
    builder.flush()
    builder.add(7, APP, NOON, MINUTE, KEY, samples(4))
    builder.add(None, LIBC, NOON, MINUTE, KEY, samples(8))

    builder.finish_as_one_span(ON, NOON + 2 * MINUTE, {"lost": 5})

    profile = sound(tmp_path)
    assert [(s.owner, s.image, s.start_ns, s.histogram.samples) for s in profile.series] == [
        (7, APP, NOON, 3),
        (7, APP, NOON + MINUTE, 1),
        (7, APP, NOON, 4),
        (None, LIBC, NOON, 8),
    ]
    accounting = profile.report()["accounting"]
    assert (accounting["stored"], accounting["lost"], builder.stored) == (16, 5, {APP: 8, LIBC: 8})
    assert reused == samples(1)
    assert not (tmp_path / "samples/current/jobs").exists()


def test_address_with_two_jit_names_keeps_both(tmp_path):
    builder, key = builder_in(tmp_path), KEY._replace(pid=5, process_start_ns=1)
    for count, name in ((1, "old"), (2, "new"), (4, "old")):
        builder.add(7, Image(ANON_IMAGE), NOON, MINUTE, key, samples(count), {1: name})

    builder.finish_as_one_span(ON, NOON + MINUTE)

    named = [(one.names, one.histogram.samples) for one in sound(tmp_path).series]
    assert named == [({1: "old"}, 5), ({1: "new"}, 2)]


def test_job_records_get_the_files_of_this_session_and_can_be_appended_to(tmp_path):
    builder, times = builder_in(tmp_path), {"start_ns": NOON, "end_ns": NOON + 2000 * MINUTE}
    job = JobRecord(job="1", host="node1", owner=7, files=["7/elsewhere.samples"], **times)
    idle, recording = job.replace(job="3"), job.replace(job=None, command=[b"true"])
    for record in (job.replace(cpu_ns=1), job, idle, recording):
        builder.add_job(record)
    builder.add(7, APP, NOON, MINUTE, KEY._replace(job="1"), samples(1))
    builder.flush()
    builder.add(None, LIBC, NOON, MINUTE, KEY._replace(job="1"), samples(1))
    builder.add(7, LIBC, NOON, MINUTE, KEY._replace(job="2"), samples(1))

    builder.finish_as_one_span(ON, NOON + MINUTE)

    files = [f"7/{samplefile.file_name(APP)}", f"unknown/{samplefile.file_name(LIBC)}"]
    expected = [recording.replace(files=None), job.replace(files=files), idle.replace(files=[])]
    with access.open_for_reading(f"{tmp_path}/samples/current") as session:
        reader = JobReader(session)
        assert reader.between(NOON, NOON + 1) == expected
        assert [reader.find(name) for name in (None, "1", "3")] == [[one] for one in expected]
        job_files.append(session, [idle])
        assert (reader.find("3"), reader.problems) == ([idle], [])
    assert sound(tmp_path).total == 3
