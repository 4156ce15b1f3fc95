"""The page of `export --baseline`."""

import pytest

from tests.page.stores import write_runs
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.graphs import FUNCTIONS, named_stacks, places, write_known
from tests.support.stores import counts, writing

OLD = {"main solve exp": 6000, "main walk": 2995, "main parse": 1000, "main": 5}
NEW = {"main solve exp": 1500, "main walk": 2995, "main visit": 502, "main": 3}


def write(session_dir, counted, functions=FUNCTIONS, build=1, event="cpu-clock"):
    with writing(session_dir) as store:
        store.begin(event)
        store.flush(named_stacks(places(store, functions, build), counted, event=event))
    return session_dir


@pytest.fixture
def changed(open_page, tmp_path):
    """The new side is another build, in another folder, with another version of a library."""
    moved = {f"/new{path}".replace(".so.6", ".so.7"): names for path, names in FUNCTIONS.items()}
    new = write(tmp_path / "new", NEW, moved, build=11)
    return open_page(new, "--baseline", write(tmp_path / "old", OLD))


def test_functions_pair_across_builds_and_real_changes_are_marked(changed):
    assert changed.table("Old", "New", "Change", "Self") == {
        "exp": ("6 s", "1.5 s", "-4.5 s (-75.0%)*", "-4.5 s (-75.0%)*"),
        "parse": ("1 s", "0 ms", "-1 s (gone)*", "-1 s (gone)*"),
        "visit": ("0 ms", "502 ms", "+502 ms (new)*", "+502 ms (new)*"),
        "main": ("10 s", "5 s", "-5 s (-50.0%)*", "-2 ms (-40.0%)"),
        "solve": ("6 s", "1.5 s", "-4.5 s (-75.0%)*", "0"),
        "walk": ("3 s", "3 s", "0", "0"),
    }
    assert changed.figures()["change of cost"] == "-50.0%"


def test_function_that_became_cheaper_stands_out_with_its_saving(open_page, tmp_path):
    names = [f"f{number}" for number in range(9)]
    functions = {"/opt/app": ["main", "hot", "tiny", *names]}
    old = {"main hot": 8000} | {f"main {name}": 1000 for name in names}
    new = {"main hot": 2000, "main tiny": 1} | {f"main {n}": 980 + 5 * int(n[1]) for n in names}
    baseline = write(tmp_path / "old", old, functions)
    page = open_page(write(tmp_path / "new", new, functions), "--baseline", baseline)

    assert page.text(".usage") == "The new side saves 6 s of cpu-clock: 17 s → 11 s, -35.3%"
    assert page.text(".findings") == "-6 s (-75.0%)* in hot Show evidence"
    assert next(iter(page.table())) == "hot"
    assert page.tab.locator("#symbols .grew").count() == 0
    assert len({tuple(page.pixel(across, 2)) for across in (0.22, 0.4, 0.6, 0.95)}) == 1
    page.sort_by("Change")
    assert list(page.table())[:2] == ["hot", "main"]


def test_part_of_one_side_is_not_called_a_saving_or_a_loss(open_page, tmp_path):
    baseline = write_runs(tmp_path / "old", (0, 4 * [{"main solve": 100}]))
    new = write_runs(tmp_path / "new", (0, 4 * [{"main solve": 50}]))
    page = open_page(new, "--baseline", baseline)

    page.tab.locator(".strip").first.press("ArrowRight")

    assert page.text(".usage") == "The selected ranges have 100 ms → 200 ms of cpu-clock"
    assert "only if both ranges hold the same work" in page.text("#summary")


def test_table_follows_the_measure_and_marks_only_what_was_tested(changed):
    changed.click("By share")

    assert changed.table("Old", "New", "Self")["walk"] == ("29.95%", "59.90%", "+29.95")
    assert "Only the change of cost is tested" in changed.text("#symbols")


@pytest.mark.parametrize("side", ["old", "new"])
def test_warning_names_its_side(open_page, tmp_path, side):
    for name in ("old", "new"):
        with writing(tmp_path / name) as store:
            store.begin()
            image = "/opt/app" if name == side else store.image("/opt/app", [(0, 8, "f")])
            store.flush(counts(image, {1: 100}))
    page = open_page(tmp_path / "new", "--baseline", tmp_path / "old")

    warnings = page.tab.locator(".warnings li").all_inner_texts()
    assert sorted(warning.partition(":")[0].partition(",")[0] for warning in warnings) == [
        f"/opt/app on the {side} side has no names",
        f"The {side} side lacks names in app",
    ]


def test_colours_tell_growth_of_share_or_of_cost(changed):
    def tint(across):
        red, _, blue, _ = changed.pixel(across, 2)
        return "red" if red > blue + 30 else "blue" if blue > red + 30 else "grey"

    assert [(changed.box(x, 2), tint(x)) for x in (0.3, 0.7)] == [
        ("walk", "grey"),
        ("solve", "blue"),
    ]
    changed.click("By share")
    assert [tint(0.3), tint(0.7)] == ["red", "blue"]


def test_what_is_gone_shows_with_the_old_widths_and_counts_in_its_callers(changed):
    assert "Old 100.00% · 10 s · 10,000 samples" in changed.press("ArrowDown")
    assert changed.box(0.95, 2) == "visit"
    changed.click("Old widths")
    assert changed.box(0.95, 2) == "parse"


def test_noise_is_not_marked(open_page, tmp_path):
    old = write(tmp_path / "old", {"main solve": 50, "main walk": 50})
    page = open_page(
        write(tmp_path / "new", {"main solve": 55, "main walk": 45}), "--baseline", old
    )

    assert page.table("Change")["solve"] == ("+5 ms (+10.0%)",)
    assert "No change of cost exceeds sampling noise" in page.text("#symbols")


def test_address_is_not_paired_with_the_same_one_in_another_build(open_page, tmp_path):
    for name, build in (("old", "aa"), ("new", "bb")):
        with writing(tmp_path / name) as store:
            store.begin()
            store.flush(counts(store.image("/opt/app", [(0, 8, "f")], build * 20), {0x500: 100}))
    page = open_page(tmp_path / "new", "--baseline", tmp_path / "old")

    changes = page.tab.locator("#symbols td:nth-child(3)").all_inner_texts()
    assert sorted(changes) == ["+0.1 ms (new)?", "-0.1 ms (gone)?"]


def test_side_without_stacks_makes_the_comparison_flat(open_page, tmp_path):
    write_known(tmp_path / "new")
    with writing(tmp_path / "old") as store:
        image, offset = places(store)["exp"]
        store.begin()
        store.flush(counts(image, {offset: 100}, app="/opt/app"))
    page = open_page(tmp_path / "new", "--baseline", tmp_path / "old")

    page.click("By share")
    assert page.table("Old", "New")["exp"] == ("100.00%", "54.00%")
    assert [page.box(0.1, row) for row in (1, 2, 3)] == ["app", "libm.so", "exp"]
    assert "Only the new side has call stacks" in page.text(".warnings")


def test_sides_with_no_event_in_common_are_refused(tmp_path):
    old, new = write(tmp_path / "old", OLD, event="cycles"), write(tmp_path / "new", NEW)
    result = Opctl(new).attempt("export", "-o", tmp_path / "page.html", "--baseline", old)

    assert_refused(result, 1, "cycles", "--event")
    assert not (tmp_path / "page.html").exists()
