"""The page's flame graph and table, on the known stacks of tests/support/graphs.py."""

import pytest

from tests.support.graphs import joined, named_stacks, places, write_known
from tests.support.pages import ROW_HEIGHT
from tests.support.stores import counts, writing

DOWN, UP, RIGHT = "ArrowDown", "ArrowUp", "ArrowRight"


def test_table_has_self_and_total_with_recursion_counted_once(known):
    assert known.table("Self", "Total", "Samples", "Image") == {
        "exp": ("54.00%", "54.00%", "54", "libm.so.6"),
        "walk": ("20.00%", "40.00%", "20", "app"),
        "parse": ("11.00%", "11.00%", "11", "app"),
        "solve": ("10.00%", "47.00%", "10", "app"),
        "page_fault": ("3.00%", "3.00%", "3", "[kernel]"),
        "main": ("2.00%", "94.00%", "2", "app"),
        "start": ("0.00%", "94.00%", "0", "libc.so.6"),
        "visit": ("0.00%", "25.00%", "0", "app"),
    }
    assert known.figures() == {"samples": "100", "cpu-clock": "100 ms", "truncated stacks": "6.00%"}


def test_table_sorts_by_any_column_both_ways(known):
    assert list(known.table())[:3] == ["exp", "walk", "parse"]
    known.sort_by("Total")
    assert list(known.table())[2:5] == ["exp", "solve", "walk"]
    known.sort_by("Symbol")
    assert list(known.table()) == sorted(known.table())
    known.sort_by("Symbol")
    assert list(known.table()) == sorted(known.table(), reverse=True)


def test_boxes_are_as_wide_as_their_cost_and_a_click_zooms(known):
    edges = [0.01, 0.42, 0.44, 0.82, 0.84, 0.91, 0.93]
    row = ["solve", "solve", "walk", "walk", "parse", "parse", None]
    assert [known.box(across, 3) for across in edges] == row
    assert known.box(0.97, 1) == "[truncated]"
    assert known.pixel(0.91, 3)[3] == 255
    assert known.pixel(0.93, 3)[3] == 0

    known.box(0.6, 3)
    known.tab.mouse.down()
    known.tab.mouse.up()
    assert [known.box(across, 4) for across in (0.01, 0.61, 0.64, 0.99)] == 2 * ["visit"] + 2 * [
        "walk"
    ]
    known.click("Reset zoom")
    assert known.box(0.01, 3) == "solve"


def test_keyboard_moves_zooms_and_inverts(known):
    solve = "solve Total 43.00% · 43 ms · 43 samples Self 10.00% · 10 ms · 10 samples"
    assert known.press(DOWN, DOWN, DOWN) == solve
    assert known.press(RIGHT, "Enter").startswith("walk Total 40.00%")
    assert known.box(0.01, 3) == "walk"
    assert known.press(RIGHT).startswith("parse Total 9.00%")
    assert known.box(0.01, 3) == "parse"
    assert known.press(UP).startswith("main Total 94.00%")
    known.press("Escape")
    assert known.box(0.01, 3) == "solve"

    assert known.press("i", DOWN).startswith("exp Self 54.00%")
    assert known.press(DOWN).startswith("solve Total 34.00%")
    assert known.press(DOWN, RIGHT).startswith("[truncated] Total 4.00%")


def test_search_counts_each_stack_once_and_narrows_the_table(known):
    before = known.pixel(0.6, 3), known.pixel(0.2, 3)
    known.press("/")
    for query, share, names in [
        ("WALK", "40.00%", {"walk"}),
        ("/^(walk|exp)$/", "74.00%", {"walk", "exp"}),
        ("image:[kernel]", "3.00%", {"page_fault"}),
        ("/(/", "no match", set()),
        ("walk", "40.00%", {"walk"}),
    ]:
        known.tab.locator(":focus").fill(query)
        assert (known.text(".search output"), set(known.table())) == (share, names)
    assert known.pixel(0.6, 3)[:3] != before[0][:3]
    assert known.pixel(0.2, 3)[3] < 128
    known.tab.keyboard.press("Escape")
    assert (known.pixel(0.6, 3), known.pixel(0.2, 3)) == before


def test_enter_steps_through_the_matches_from_the_widest(known):
    known.tab.get_by_label("Search").fill("exp")
    totals = [known.press("Enter", on=".search input").split()[2] for _ in range(4)]

    assert totals == ["30.00%", "20.00%", "4.00%", "30.00%"]


@pytest.mark.parametrize("setting", ["zoomed", "focused", "inverted"])
def test_enter_goes_to_a_match_that_is_narrow_or_out_of_sight(open_page, tmp_path, setting):
    write_known(tmp_path / "store", {"start main solve": 10**5, "start main walk visit exp": 9})
    page = open_page(tmp_path / "store")
    page.press(DOWN, DOWN, DOWN, {"zoomed": "Enter", "focused": "f", "inverted": "i"}[setting])

    page.tab.get_by_label("Search").fill("visit")
    drawn = page.drawn_texts(lambda: page.tab.keyboard.press("Enter"))

    assert page.press().startswith("visit Total 0.01% · 9 ms")
    assert "visit" in drawn


def test_cursor_and_its_figures_are_in_view_in_a_small_dark_window(open_page, tmp_path):
    write_known(tmp_path / "deep", {"start" + " walk visit" * 30: 94})
    page = open_page(tmp_path / "deep", width=1366, height=600, color_scheme="dark")

    assert page.press(DOWN, DOWN).startswith("walk Total 94.00%")

    assert page.is_in_view("#selection .of-box")
    assert page.is_in_view(".flames")
    row = 2 - page.tab.locator(".flames").evaluate("(view) => view.scrollTop") / ROW_HEIGHT
    assert min(page.pixel(0.5, row, 0)[:3]) > 200 > 50 > max(page.pixel(0.5, row, 2)[:3])


def test_box_and_row_are_one_selection(known):
    known.press(DOWN, DOWN, DOWN)
    assert "solve" in known.text("#symbols [aria-current]")

    known.tab.locator("#symbols tr", has_text="walk").click()
    assert known.text("#selection .name") == "walk"
    assert known.tab.locator(".of-box").count() == 0
    known.tab.keyboard.press("f")

    assert known.text("#flame .chip") == "Callees of walk"
    assert known.press(DOWN).startswith("visit Total 25.00%")


def test_callers_and_callees_of_one_symbol_gather_all_its_stacks(known):
    known.tab.locator("#symbols tr", has_text="solve").click()
    known.click("Callees")
    assert known.press(DOWN).startswith("exp Total 34.00%")
    assert known.press(UP).startswith("solve Total 47.00%")
    known.click("Callers")
    assert known.press(DOWN).startswith("main Total 43.00%")
    known.press("Escape")
    assert known.box(0.5, 0) == "all"


def test_flat_profile_is_drawn_by_application_image_and_symbol(open_page, tmp_path):
    with writing(tmp_path / "flat") as store:
        at = places(store)
        store.begin()
        store.flush(
            joined(
                *(
                    counts(at[name][0], {at[name][1]: samples}, app=app)
                    for app, name, samples in [
                        ("/opt/app", "solve", 50),
                        ("/opt/app", "exp", 20),
                        ("/opt/other", "exp", 30),
                    ]
                )
            )
        )
    page = open_page(tmp_path / "flat")

    assert [page.box(0.6, row) for row in (1, 2, 3)] == ["/opt/app", "/lib/libm.so.6", "exp"]
    assert page.box(0.8, 1) == "/opt/other"
    assert page.table("Self") == {"solve": ("50.00%",), "exp": ("50.00%",)}
    assert "truncated stacks" not in page.figures()


def test_each_event_has_its_own_graph_and_shares_follow_periods(open_page, tmp_path):
    with writing(tmp_path / "store") as store:
        at = places(store)
        store.begin("cycles", "page-faults")
        store.flush(
            joined(
                named_stacks(at, {"main solve": 10}, event="cycles", period=3 * 10**9),
                named_stacks(at, {"main walk": 10}, event="cycles", period=10**9),
                named_stacks(at, {"main parse": 7}, event="page-faults", period=1),
            )
        )
    page = open_page(tmp_path / "store")

    assert page.table("Self", "Samples")["solve"] == ("75.00%", "10")
    assert (page.figures()["cycles"], page.box(0.7, 2)) == ("40 G", "solve")
    page.click("page-faults")
    assert list(page.table()) == ["parse", "main"]
    assert (page.figures()["page-faults"], page.box(0.7, 2)) == ("7", "parse")


def test_stacks_of_several_applications_stay_apart(open_page, tmp_path):
    with writing(tmp_path / "store") as store:
        at = places(store)
        store.begin()
        other = named_stacks(at, {"start exp": 1}, app="/opt/other")
        store.flush(named_stacks(at, {"start exp": 3}) | other)
    page = open_page(tmp_path / "store")

    assert [page.box(across, 1) for across in (0.7, 0.8)] == ["/opt/app", "/opt/other"]
    assert page.table("Total")["start"] == ("100.00%",)


def test_stack_deeper_than_any_canvas_can_be_followed_to_its_end(open_page, tmp_path):
    write_known(tmp_path / "deep", {"start" + " walk" * 5000 + " exp": 94})
    page = open_page(tmp_path / "deep")

    view = page.tab.locator(".flames")
    assert page.text(".beyond.below").endswith("more rows")
    view.evaluate("(view) => view.scrollTo(0, view.scrollHeight)")
    assert page.box(0.5, view.bounding_box()["height"] / ROW_HEIGHT - 1) == "exp"


def test_long_trunk_is_scrolled_past(open_page, tmp_path):
    trunk = "start" + " walk" * 40
    write_known(tmp_path / "deep", {trunk + " visit" * 40: 600, trunk + " solve": 400})
    page = open_page(tmp_path / "deep")

    assert page.text(".beyond.above") == "↑ 38 more rows"
    assert [page.box(0.8, row) for row in (3, 4)] == ["walk", "solve"]


def test_many_narrow_symbols_are_all_within_reach(open_page, tmp_path):
    names = [f"f{number:04}" for number in range(3000)]
    with writing(tmp_path / "wide") as store:
        at = places(store, {"/opt/app": ["main", *names]})
        store.begin()
        store.flush(named_stacks(at, {("main", name): 1 for name in names}))
    page = open_page(tmp_path / "wide")

    assert page.box(0.5, 2) == "3,000 frames too narrow to draw"
    assert page.press(DOWN, DOWN, RIGHT).startswith("f0001 Total 0.03%")
    page.press(*60 * [RIGHT])
    assert "f0061" in page.text("#symbols [aria-current]")
    page.press("Escape")
    shown = len(page.table())
    page.tab.locator("#symbols tbody tr").last.scroll_into_view_if_needed()
    page.tab.locator("#symbols tbody tr").nth(shown).wait_for()
    page.tab.get_by_label("Search").fill("f2999")
    assert list(page.table()) == ["f2999"]
