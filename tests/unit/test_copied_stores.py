"""A session directory and a plain copy of it count once. Other nodes' stores add up."""

import shutil

import pytest

import opctl
from tests.support.stores import MINUTE, NOON, clock_at, counts, writing

START = NOON + 123


def begin(store, host="node1", boot="b00t", at=START):
    events = [{"name": "cpu-clock", "frequency": 199}]
    with clock_at(at):
        store.writer.note("on", {"host": host, "boot": boot, "events": events, "filter": {}})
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
