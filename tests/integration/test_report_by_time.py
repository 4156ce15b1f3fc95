"""`report --by time` and `--at`, on a store with a stop, a crash and a quiet stretch."""

from datetime import UTC, datetime

import pytest

import opctl
from opanalysis.times import parse_period_ns
from opcore.errors import UsageError
from opctld.maintenance.tiers import DAY_NS as DAY
from opctld.maintenance.tiers import HOUR_NS as HOUR
from tests.support.command import Opctl
from tests.support.entries import entry_of
from tests.support.maintenance import maintain
from tests.support.stores import MINUTE, NOON, clock_at, counts, writing


def sample(store, minutes, samples, app="/opt/xhpl"):
    for minute in minutes:
        start = NOON + minute * MINUTE
        store.flush(counts(app, {1: samples}, start=start), at=start + MINUTE)


@pytest.fixture
def stored(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        sample(store, (0, 1), 100)
        with clock_at(NOON + 2 * MINUTE):
            store.writer.note(entry_of("off"))
        store.begin(at=NOON + 10 * MINUTE)
        sample(store, (10,), 400, "/bin/make")
    with writing(tmp_path) as store:
        store.begin(at=NOON + 90 * MINUTE)
        sample(store, (90, 95), 200)
    return Opctl(tmp_path)


def test_timeline_shows_stops_crashes_and_quiet_stretches(stored):
    assert stored("report", "--by", "time").split("\n\n")[1].splitlines() == [
        "time                     length  samples      %  rate                      busiest",
        "2026-01-01 12:00:00 UTC      1m      100  10.00  ######                    /opt/xhpl 100%",
        "2026-01-01 12:01:00 UTC      1m      100  10.00  ######                    /opt/xhpl 100%",
        "2026-01-01 12:02:00 UTC      8m  -- sampling was stopped --",
        "2026-01-01 12:10:00 UTC      1m      400  40.00  ########################  /bin/make 100%",
        "2026-01-01 12:11:00 UTC   1h19m  -- the daemon had died --",
        "2026-01-01 13:30:00 UTC      1m      200  20.00  ############              /opt/xhpl 100%",
        "2026-01-01 13:31:00 UTC      4m  -- no samples --",
        "2026-01-01 13:35:00 UTC      1m      200  20.00  ############              /opt/xhpl 100%",
    ]


def test_gaps_outlast_compaction_and_the_span_is_the_one_covered(stored, tmp_path):
    gaps = [
        {"start": "2026-01-01T12:02:00Z", "end": "2026-01-01T12:10:00Z", "cause": "stopped"},
        {"start": "2026-01-01T12:11:00Z", "end": "2026-01-01T13:30:00Z", "cause": "crashed"},
    ]
    assert stored.json("report", "--by", "time")["gaps"] == gaps
    assert stored.json("report", "--at", "2026-01-01 12:01")["total"] == 100

    with writing(tmp_path) as store:
        maintain(store, NOON + 3 * DAY)

    assert stored.json("report", "--by", "time")["gaps"] == gaps
    report = stored.json("report", "--at", "2026-01-01 12:01")
    assert report["span"] == {"start": "2026-01-01T12:00:00Z", "end": "2026-01-01T12:11:00Z"}
    assert report["total"] == report["accounting"]["stored"] == 600


def test_long_timeline_adds_slices_up(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        series = {}
        for minute in range(300):
            series |= counts("/a", {1: 1}, start=NOON + minute * MINUTE)
        store.flush(series, at=NOON + 5 * HOUR)

    _, body, remark = Opctl(tmp_path)("report", "--by", "time").split("\n\n")

    assert [line.split()[3:5] for line in body.splitlines()[1:]] == [["5m", "5"]] * 60
    assert "--csv" in remark


def test_empty_span_says_why(stored, tmp_path):
    def why(at):
        return opctl.load(tmp_path, at=at).why_empty

    assert why("2026-01-01T12:30Z").startswith("sampling was off from")
    assert why("2026-01-09T12:30Z").startswith("nothing is stored from")
    with writing(tmp_path) as store:
        maintain(store, NOON + 2 * HOUR, retention="1h")
    assert "have expired" in why("2026-01-01T12:01Z")
    assert "Expired:  600 of those stored" in stored("report")


@pytest.mark.parametrize(
    ("typed", "start", "seconds"),
    [
        ("last Tuesday at 3 a.m.", "03T03:00", 3600),
        ("3 AM last tuesday", "03T03:00", 3600),
        ("on Tues, 3.15 p.m.", "03T15:15", 60),
        ("tuesday 03:00", "03T03:00", 3600),
        ("last thursday", "-26T00:00", 86400),
        ("yesterday at noon", "04T12:00", 3600),
        ("midnight", "05T00:00", 3600),
        ("2026-03-01 at 3am", "01T03:00", 3600),
        ("2026-03-01T03:07:09Z", "01T03:07:09", 0),
    ],
)
def test_at_means_the_day_hour_or_minute_that_is_named(typed, start, seconds):
    month = "2026-02" if start.startswith("-") else "2026-03-"
    start_ns = int(datetime.fromisoformat(f"{month}{start}Z").timestamp()) * 10**9

    found = parse_period_ns(typed, datetime(2026, 3, 5, 10, 30, tzinfo=UTC))

    assert found == (start_ns, start_ns + (seconds * 10**9 or 1))


@pytest.mark.parametrize("typed", ["last", "tuesday 3", "monday tuesday", "month", "2026-02-30"])
def test_unclear_time_is_refused(typed):
    with pytest.raises(UsageError, match="cannot read the time"):
        parse_period_ns(typed)
