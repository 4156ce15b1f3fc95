"""A session directory and its copy count once, as do two imports of one file. Others add up."""

import shutil

import pytest

import opctl
from opcore.store import blocks, journal
from tests.support.entries import entry_of
from tests.support.stores import MINUTE, NOON, clock_at, counts, writing

START = NOON + 123


def begin(store, host="node1", boot="b00t", at=START):
    events = [{"name": "cpu-clock", "frequency": 199}]
    with clock_at(at):
        store.writer.note(
            entry_of("on", {"host": host, "boot": boot, "events": events, "filter": {}})
        )
        store.writer.commit()


@pytest.mark.parametrize("selection", [{}, {"since": "2026-01-01"}, {"job": 7}, {"by": "image"}])
@pytest.mark.parametrize("names", [("live", "backup"), ("backup", "live")])
def test_a_backup_from_the_middle_of_a_slice_adds_and_hides_nothing(tmp_path, names, selection):
    with writing(tmp_path / "live") as store:
        begin(store)
        store.flush(counts("[kernel]", {1: 10}, job="7"), at=NOON + MINUTE // 2, lost=3)
        shutil.copytree(tmp_path / "live", tmp_path / "backup")
        store.flush(counts("[kernel]", {1: 5}, job="7"), at=NOON + MINUTE)

    report = opctl.load([tmp_path / name for name in names], **selection).report()

    assert (report["total"], report["accounting"]["lost"]) == (15, 3)


@pytest.mark.parametrize("other", [{"host": "node2"}, {"boot": "d1ff"}, {"at": START + 1}])
def test_another_recorder_with_the_same_counts_adds_up_beside_a_copy(tmp_path, other):
    for name, facts in (("one", {}), ("other", other)):
        with writing(tmp_path / name) as store:
            begin(store, **facts)
            store.flush(counts("[kernel]", {1: 10}))
    assert opctl.load(tmp_path / "*").total == 20

    shutil.copytree(tmp_path / "one", tmp_path / "copy")

    assert opctl.load(tmp_path / "*").total == 20


def add_import(store, name, program, *, imported_ns, skew_ns, fingerprint="perf:10:ab"):
    """The times of perf's samples are worked out anew, and a little differently, by each import."""
    scratch = store.parent / f"converted-{store.name}-{name}"
    with writing(scratch) as converted:
        begin(converted, boot=None, at=START + skew_ns)
        converted.flush(counts(program, {1: 10}), lost=3)
    session = shutil.copytree(scratch / "samples/current", store / "samples" / name)
    entry = entry_of("import", {"fingerprint": fingerprint}, imported_ns)
    data, cut = (session / "journal").read_bytes(), blocks.PREAMBLE_SIZE
    (session / "journal").write_bytes(data[:cut] + journal.encode_entry(entry, 0) + data[cut:])


@pytest.mark.parametrize("skew_ns", [-25_000, 25_000])
def test_only_the_latest_import_of_a_file_answers_for_its_time(tmp_path, skew_ns):
    store = tmp_path / "store"
    add_import(store, "previous", "/bin/misnamed", imported_ns=1, skew_ns=0)
    add_import(store, "current", "/bin/mended", imported_ns=2, skew_ns=skew_ns)
    add_import(store, "beside", "/bin/other", imported_ns=3, skew_ns=7, fingerprint="perf:10:cd")

    report = opctl.load(store, since=0).report()

    assert {r["image"]: r["samples"] for r in report["rows"]} == {
        "/bin/mended": 10,
        "/bin/other": 10,
    }
    assert report["accounting"]["lost"] == 6
    assert opctl.load(store, session="previous,current").total == 20


def test_a_file_that_was_imported_into_two_stores_counts_once(tmp_path):
    for number, name in enumerate(("one", "two")):
        add_import(tmp_path / name, "current", "/bin/app", imported_ns=number, skew_ns=number)

    assert opctl.load([tmp_path / "one", tmp_path / "two"]).total == 10
