"""Reports on stores whose contents are known."""

import os
from datetime import UTC, datetime

import pytest

import opctl
from opanalysis.times import parse_time_ns
from opcore.errors import UsageError
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.stores import MINUTE, NOON, counts, writing

UTC_ENVIRONMENT = os.environ | {"TZ": "UTC"}


@pytest.fixture
def stored(tmp_path):
    with writing(tmp_path) as store:
        app = store.image("/opt/xhpl", [(0x100, 0x100, "dgemm_"), (0x300, 0x10, "main")])
        kernel = store.image("[kernel]", [(0, 0x40, "schedule")])
        store.begin(at=NOON + MINUTE // 2)
        store.flush(counts(app, {0x100: 300, 0x180: 150, 0x300: 50, 0x250: 4}), filtered_idle=90)
        later = {"start": NOON + MINUTE, "owner": 61001}
        store.flush(
            counts(kernel, {8: 60}, app="/opt/xhpl", **later)
            | counts(kernel, {8: 36}, app="/bin/sh", **later),
            at=NOON + MINUTE + 10**10,
            lost=7,
            throttles=2,
        )
    return Opctl(tmp_path)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("image", []), ("symbol", ["-l"]), ("app-time", ["--by", "app,time", "--image", "xhpl"])],
)
def test_text(stored, golden, name, arguments):
    golden(f"report-{name}.txt", stored("report", *arguments, env=UTC_ENVIRONMENT))


def test_json_has_every_row_and_the_accounting(stored):
    report = stored.json("report", "-l")

    assert report["total"] == 600 == sum(row["samples"] for row in report["rows"])
    expected = {"image": "/opt/xhpl", "symbol": "dgemm_", "samples": 450, "events": 450000}
    assert report["rows"][0].items() >= (expected | {"percent": 75.0}).items()
    assert report["accounting"].items() >= {"filtered": 90, "lost": 7, "throttles": 2}.items()
    assert report == opctl.load(stored.session_dir).report("image,symbol")


@pytest.mark.parametrize(
    ("selection", "total"),
    [
        ({"image": "/opt/xhpl"}, 564),
        ({"image": "[kernel]"}, 96),
        ({"image": ["/bin/s?"]}, 36),
        ({"user": 61001}, 96),
        ({"user": "root"}, 504),
        ({"host": "node*"}, 600),
        ({"host": "elsewhere"}, 0),
        ({"since": "2026-01-01T12:01Z"}, 96),
        ({"until": "2026-01-01 13:01 +01:00"}, 504),
    ],
)
def test_selection(stored, selection, total):
    assert opctl.load(stored.session_dir, **selection).total == total


def test_span_is_that_of_whole_slices_while_sampling_was_on(stored):
    span = stored.json("report", "--since", "2026-01-01T12:01:05Z")["span"]

    assert span == {"start": "2026-01-01T12:01:00Z", "end": "2026-01-01T12:01:10Z"}


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        (["--by", "thread"], 1, "--separate thread"),
        (["--pid", "7"], 1, "--separate process"),
        (["--cpu", "0"], 1, "--separate cpu"),
        (["--event", "cycles"], 1, "--event cycles"),
        (["--by", "symbl"], 2, "did you mean symbol"),
        (["--session", "curent"], 1, "did you mean current"),
        (["--session", "../x"], 2, "not a session name"),
        (["--since", "soon"], 2, "yesterday"),
        (["--since", "1h", "--until", "2h"], 2, "swap"),
    ],
)
def test_impossible_request_names_its_cure(stored, arguments, status, phrase):
    assert_refused(stored.attempt("report", *arguments), status, phrase)


def test_stores_add_up_exactly_beyond_32_bits_and_by_events_across_rates(tmp_path):
    for name, period in (("a", 1000), ("b", 3000)):
        with writing(tmp_path / name) as store:
            store.begin()
            store.flush(counts("/both", {0: 2**32 - 1}) | counts(f"/{name}", {0: 9}, period=period))

    rows = {row["image"]: row for row in opctl.load(tmp_path / "*").rows()}

    assert rows["/both"]["samples"] == 2**33 - 2
    assert rows["/b"]["percent"] == pytest.approx(3 * rows["/a"]["percent"])


def test_several_events_stand_side_by_side_and_never_add_up(tmp_path, golden):
    with writing(tmp_path) as store:
        store.begin("cycles", "page-faults")
        store.flush(
            counts("/a", {0: 30}, event="cycles")
            | counts("/b", {0: 10}, event="cycles")
            | counts("/b", {0: 5}, event="page-faults")
        )

    golden("report-events.txt", Opctl(tmp_path)("report", env=UTC_ENVIRONMENT))


def test_names_cannot_drive_the_terminal(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        store.flush(counts(store.image("/e\x1b[2J\n", [(0, 1, "f\x9b\udcff\u202e")]), {0: 1}))

    last_line = Opctl(tmp_path)("report", "-l").splitlines()[-1]

    assert last_line.split()[2:] == [r"e\x1b[2J\x0a", r"f\xc2\x9b\xff\xe2\x80\xae"]


def test_sessions_lists_totals_and_spans(stored):
    stored("save", "monday")

    (session,) = stored.json("sessions")["sessions"]

    assert session.items() >= {"name": "monday", "samples": 600, "events": ["cpu-clock"]}.items()
    assert (session["start"], session["end"]) == ("2026-01-01T12:00:30Z", "2026-01-01T12:01:10Z")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2h", "2026-03-05T08:30Z"),
        ("1h30m", "2026-03-05T09:00Z"),
        ("3 days ago", "2026-03-02T10:30Z"),
        ("Yesterday", "2026-03-04T00:00Z"),
        ("yesterday 14:05", "2026-03-04T14:05Z"),
        ("03:00", "2026-03-05T03:00Z"),
        ("23:00", "2026-03-04T23:00Z"),
        ("last tuesday at 3am", "2026-03-03T03:00Z"),
        ("thu", "2026-02-26T00:00Z"),
        ("2026-03-01T03:00+02:00", "2026-03-01T01:00Z"),
        ("2026-03-01 03:00:00 UTC", "2026-03-01T03:00Z"),
        ("@1772334000", "2026-03-01T03:00Z"),
    ],
)
def test_times_as_people_type_them(typed, meant):
    now = datetime(2026, 3, 5, 10, 30, tzinfo=UTC)

    assert parse_time_ns(typed, now) == datetime.fromisoformat(meant).timestamp() * 10**9


def test_time_without_a_zone_is_local(stored):
    environment = os.environ | {"TZ": "XXX-5"}

    text = stored("report", "--since", "2026-01-01 17:01", env=environment)

    assert "96 stored" in text
    assert "2026-01-01 17:01:00 XXX" in text


@pytest.mark.parametrize("typed", ["", "5", "01/02/2026", "25:00", "13pm", "2026-13-01", "9e99d"])
def test_unclear_time_is_refused(typed):
    with pytest.raises(UsageError):
        parse_time_ns(typed)
