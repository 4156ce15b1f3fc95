"""The page's timeline: how time is divided, and what follows a selected range."""

from itertools import pairwise

import pytest

import opctl
from opanalysis.exports.html import sides
from opanalysis.exports.html.contents import gather
from opanalysis.exports.options import Options
from opanalysis.reports.timeline import MOST_BARS, divide
from tests.page.stores import write_phases, write_ranks, write_runs
from tests.support.stores import MINUTE, NOON, counts, writing


@pytest.fixture
def phases(open_page, tmp_path):
    return open_page(write_phases(tmp_path / "store"))


def test_phases_of_one_binary_differ_in_colour_and_are_named_and_picked(open_page, tmp_path):
    solving = {"main solve": 70, "main walk": 30}
    minutes = [*2 * [{"main parse": 100}], *7 * [solving], {"main visit": 100}]
    page = open_page(write_runs(tmp_path / "store", (0, minutes)))

    floor = """(canvas, x) =>
        String(canvas.getContext("2d").getImageData(canvas.width * x, 78, 1, 1).data)"""
    assert len({page.tab.locator(".strip").evaluate(floor, x) for x in (0.15, 0.55, 0.95)}) == 3
    assert page.tab.locator(".phases button").all_inner_texts() == ["parse", "solve", "visit"]
    page.tab.locator(".phases button", has_text="solve").click()
    assert page.text("#selection") == "2026-01-01 12:02:00 to 12:09:00"
    assert page.table("Self")["walk"] == ("30.00%",)


def test_phase_is_not_named_after_a_function_with_little_of_it(open_page, tmp_path):
    passes = [f"pass_{number}" for number in range(46)]
    flat = {"walk": 8} | dict.fromkeys(passes, 2)
    runs = 0, [{"parse": 100}, flat, flat]
    page = open_page(write_runs(tmp_path / "s", runs, functions={"/opt/app": ["parse", *flat]}))

    assert page.tab.locator(".phases button").all_inner_texts() == ["parse", "many functions"]


def test_noise_makes_no_phases(open_page, tmp_path):
    minutes = [{"main solve": 10 + n, "main walk": 10 - n} for n in (4, -4, 0, -5, 5)]

    assert open_page(write_runs(tmp_path / "store", (0, minutes))).text(".phases") == ""


def test_graph_table_and_figures_follow_a_dragged_range(phases):
    phases.drag(0.3, 0.6)

    assert "2026-01-01 12:02:00 to 2026-01-08 12:05:00" in phases.text("#timeline")
    assert phases.figures()["samples"] == "50"
    assert phases.table("Samples")["parse"] == ("20",)
    phases.drag(0.3, 0.01)
    assert phases.table("Total") == {"parse": ("100.00%",), "main": ("100.00%",)}
    assert phases.box(0.01, 2) == "parse"
    phases.click("Whole range")
    assert (phases.figures()["samples"], phases.box(0.01, 2)) == ("160", "solve")


def test_keyboard_selects_a_range_and_the_zoom_outlasts_it(phases):
    phases.press("ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight", "Enter")
    zoomed = phases.box(0.5, 2)
    for keys, samples in [
        (["ArrowRight"], "10"),
        (4 * ["Shift+ArrowRight"], "70"),
        (["ArrowRight"], "30"),
        (["Escape"], "160"),
    ]:
        phases.press(*keys, on=".strip")
        assert phases.figures()["samples"] == samples
    assert phases.box(0.01, 2) == zoomed != "solve"


def test_long_gap_is_shown_but_leaves_room_for_the_samples(phases):
    phases.point(".strip", 0.5, 40)
    assert phases.text(".tooltip").startswith("Sampling was off for 7 days")
    phases.point(".strip", 0.4, 40)
    assert phases.text(".tooltip").startswith("2026-01-01 12:03:00 to 12:04:00 10 samples")
    assert "off once, for 7 days" in phases.text("#accounting")


def test_time_without_samples_is_not_called_a_gap(open_page, tmp_path):
    write_runs(tmp_path / "store", (0, [{"main": 1}, {}, {"main": 1}]))
    page = open_page(tmp_path / "store")

    page.point(".strip", 0.5, 40)
    assert page.text(".tooltip").startswith("Sampling was on")


def test_times_are_in_the_readers_zone(open_page, tmp_path):
    write_runs(tmp_path / "store", (0, [{"main": 1}]))
    page = open_page(tmp_path / "store", timezone_id="America/St_Johns")

    assert "2026-01-01 08:30:00 to 08:31:00 UTC-03:30" in page.text(".identity")


def test_one_slice_says_how_to_get_more(known):
    assert "--slice" in known.text("#timeline")


def test_long_profile_has_few_bars_that_hold_every_series_once(tmp_path):
    with writing(tmp_path) as store:
        store.begin(at=NOON + MINUTE // 2)
        series = {}
        for minute in range(1000):
            series |= counts("/opt/app", {1: 1}, start=NOON + minute * MINUTE)
        # A longer slice, which no bar may split.
        ((address, histogram),) = counts("/opt/old", {1: 1}, start=NOON + 60 * MINUTE).items()
        series[address._replace(duration_ns=60 * MINUTE)] = histogram
        store.flush(series, at=NOON + 1000 * MINUTE)
    bars, gaps = divide(opctl.load(tmp_path))

    assert MOST_BARS / 2 < len(bars) <= MOST_BARS
    assert gaps == []
    assert (bars[0].start_ns, bars[-1].end_ns) == (NOON + MINUTE // 2, NOON + 1000 * MINUTE)
    assert all(before.end_ns == after.start_ns for before, after in pairwise(bars))
    assert sum(len(bar.series) for bar in bars) == 1001
    assert all(s.start_ns + s.duration_ns <= bar.end_ns for bar in bars for s in bar.series)


def test_bars_widen_until_the_cells_of_all_ranks_fit(tmp_path, monkeypatch):
    profile = opctl.load(write_ranks(tmp_path / "job", ranks=20, minutes=40))
    monkeypatch.setattr(sides, "MOST_CELLS", 400)

    page = gather(profile, Options(source=False))

    (side,), (cells,) = page["sides"], page["events"][0]["cells"]
    assert side["isCoarse"]
    assert len(side["bars"]) > 1
    assert len(cells["samples"].values) <= 400
    assert sum(cells["samples"].values) == profile.total
