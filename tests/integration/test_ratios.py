"""IPC and miss rates in reports."""

import csv
from pathlib import Path

import pytest

from tests.support.command import Opctl
from tests.support.stores import MINUTE, NOON, counts, writing

SAMPLES = {
    "cycles": {0x10: 1000, 0x20: 400, 0x30: 99},
    "instructions": {0x10: 2500, 0x20: 100, 0x30: 300},
    "branches": {0x10: 4000, 0x20: 500},
    "branch-misses": {0x10: 100, 0x20: 3},
}


@pytest.fixture
def store(tmp_path):
    with writing(tmp_path / "store") as store:
        store.begin(*SAMPLES)
        store.app = store.image("/app", [(0x10, 8, "fast"), (0x20, 8, "slow"), (0x30, 8, "rare")])
        for event, offsets in SAMPLES.items():
            store.flush(counts(store.app, offsets, event=event))
        store.cli = Opctl(tmp_path / "store")
        yield store


def ratios_of(report):
    rows = [row for row in report["rows"] if row.get("metrics")]
    return {(row["symbol"], name): value for row in rows for name, value in row["metrics"].items()}


def test_functions_have_the_ratios_that_their_samples_support(store):
    assert ratios_of(store.cli.json("report", "--by", "symbol")) == {
        ("fast", "ipc"): 2.5,
        ("slow", "ipc"): 0.25,
        ("fast", "branch_miss_rate"): 0.025,
    }
    assert [
        line.split()[-3:] for line in store.cli("report", "--by", "symbol").splitlines()[-4:]
    ] == [
        ["ipc", "branch_miss_rate", "symbol"],
        ["2.50", "2.50%", "fast"],
        ["0.25", "-", "slow"],
        ["-", "-", "rare"],
    ]
    rows = csv.DictReader(store.cli("report", "--by", "symbol", "--csv").splitlines())
    assert [row["ipc"] for row in rows if row["event"] == "instructions"] == ["2.5", "", "0.25"]


def test_events_of_different_times_have_no_ratio(store):
    store.begin("cycles", at=NOON + 2 * MINUTE)
    later = counts(store.app, {0x10: 1000}, event="cycles", start=NOON + 2 * MINUTE)
    store.flush(later, at=NOON + 3 * MINUTE)

    report = store.cli.json("report", "--by", "symbol")

    assert ratios_of(report) == {("fast", "branch_miss_rate"): 0.025}
    assert any("without the other" in warning for warning in report["warnings"])


def test_events_that_were_left_without_a_counter_have_no_ratio(store):
    store.flush({}, off_counter_ms=30_000)

    report = store.cli.json("report", "--by", "symbol")

    assert ratios_of(report) == {}
    assert any("'{cycles,instructions}'" in warning for warning in report["warnings"])


def write_job_among_spans(path: Path, *spans: tuple[str, ...]) -> None:
    """Write a minute of each span. Job 7 runs from the second on, at an IPC of 2."""
    with writing(path) as store:
        for minute, events in enumerate(spans):
            start = NOON + minute * MINUTE
            store.begin(*events, at=start)
            series = {}
            for event in events:
                samples = {0x10: 2000 if event == "instructions" else 1000}
                series |= counts(
                    "/app", samples, event=event, start=start, job="7" if minute else "6"
                )
            store.flush(series, at=start + MINUTE)


@pytest.mark.parametrize(
    ("spans", "ipc"),
    [
        ([("cycles",), ("cycles", "instructions")], 2),
        ([("cycles",), ("cycles",), ("cycles", "instructions")], None),
    ],
    ids=["before the job", "during the job"],
)
def test_only_a_change_of_events_during_a_job_costs_it_its_ipc(
    tmp_path: Path, spans: list[tuple[str, ...]], ipc: float | None
) -> None:
    write_job_among_spans(tmp_path / "store", *spans)
    cli = Opctl(tmp_path / "store")

    rows = cli.json("report", "--job", 7, "--by", "app")["rows"]

    assert [row["metrics"]["ipc"] for row in rows if row.get("metrics")] == [ipc] * bool(ipc)
    assert cli.json("summary", "--job", 7)["ipc"] == ipc
