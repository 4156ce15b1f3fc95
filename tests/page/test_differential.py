"""The page of `export --baseline`."""

import pytest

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
    assert changed.table("Old", "New", "Change", "Self", "Cost") == {
        "solve": ("60.00%", "30.00%", "-30.00", "0.00", "-75.0%*"),
        "exp": ("60.00%", "30.00%", "-30.00", "-30.00", "-75.0%*"),
        "walk": ("29.95%", "59.90%", "+29.95", "+29.95", "0.0%"),
        "visit": ("0.00%", "10.04%", "+10.04", "+10.04", "new*"),
        "parse": ("10.00%", "0.00%", "-10.00", "-10.00", "gone*"),
        "main": ("100.00%", "100.00%", "0.00", "+0.01", "-50.0%*"),
    }
    assert changed.figures()["change of cost"] == "-50.0%"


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

    assert page.table("Change")["solve"] == ("+5.00",)
    assert "No change of cost exceeds sampling noise" in page.text("#symbols")


def test_address_is_not_paired_with_the_same_one_in_another_build(open_page, tmp_path):
    for name, build in (("old", "aa"), ("new", "bb")):
        with writing(tmp_path / name) as store:
            store.begin()
            store.flush(counts(store.image("/opt/app", [(0, 8, "f")], build * 20), {0x500: 100}))
    page = open_page(tmp_path / "new", "--baseline", tmp_path / "old")

    changes = page.tab.locator("#symbols td:nth-child(4)").all_inner_texts()
    assert sorted(changes) == ["gone?", "new?"]


def test_side_without_stacks_makes_the_comparison_flat(open_page, tmp_path):
    write_known(tmp_path / "new")
    with writing(tmp_path / "old") as store:
        image, offset = places(store)["exp"]
        store.begin()
        store.flush(counts(image, {offset: 100}, app="/opt/app"))
    page = open_page(tmp_path / "new", "--baseline", tmp_path / "old")

    assert page.table("Old", "New")["exp"] == ("100.00%", "54.00%")
    assert [page.box(0.1, row) for row in (1, 2, 3)] == ["app", "libm.so", "exp"]
    assert "Only one side has call stacks" in page.text(".warnings")


def test_sides_with_no_event_in_common_are_refused(tmp_path):
    old, new = write(tmp_path / "old", OLD, event="cycles"), write(tmp_path / "new", NEW)
    result = Opctl(new).attempt("export", "-o", tmp_path / "page.html", "--baseline", old)

    assert_refused(result, 1, "cycles", "--event")
    assert not (tmp_path / "page.html").exists()
