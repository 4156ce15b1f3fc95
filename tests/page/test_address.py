"""A view is in the address, and in a saved copy."""

import pytest

from tests.page.stores import write_phases, write_ranks
from tests.support.checks import wait_until
from tests.support.pages import Page


@pytest.fixture
def explored(open_page, tmp_path):
    """A page after five steps, and what it showed before each and after the last."""
    page = open_page(write_ranks(tmp_path / "job"))
    views = [view_of(page)]
    for step in (
        lambda: page.drag(0.15, 0.65),
        lambda: page.tab.get_by_label("Rank, thread or host").select_option("rank 1"),
        lambda: (page.box(0.5, 2), page.tab.mouse.down(), page.tab.mouse.up()),
        lambda: page.tab.get_by_label("Search").press_sequentially("l"),
        lambda: page.sort_by("Symbol"),
    ):
        step()
        views.append(view_of(page))
    return page, views


def view_of(page):
    selection = page.tab.locator("#selection :is(.name, .chip)").all_inner_texts()
    return page.figures(), list(page.table("Total").items()), page.box(0.01, 2), selection


def test_address_opens_the_same_view_in_a_new_tab(browser, explored):
    page, views = explored

    other = Page(browser, page.path, fragment=page.tab.url.partition("#")[2])

    assert view_of(other) == views[-1] != views[0]
    assert other.troubles == []


def test_back_undoes_one_step_and_forward_does_it_again(explored):
    page, views = explored

    for view in reversed(views[:-1]):
        page.tab.go_back()
        assert view_of(page) == view
    page.tab.go_forward()
    assert view_of(page) == views[1]


def test_typing_is_one_step_and_stays_text(browser, known):
    query = "a&b=#%<i> é"
    known.tab.get_by_label("Search").press_sequentially(query)
    wait_until(lambda: known.tab.evaluate("location.hash").endswith("%C3%A9"))

    other = Page(browser, known.path, fragment=known.tab.evaluate("location.hash")[1:])
    assert other.tab.get_by_label("Search").input_value() == query
    known.tab.go_back()
    assert known.tab.get_by_label("Search").input_value() == ""


def test_saved_copy_opens_on_the_view(browser, explored, tmp_path):
    page, views = explored
    with page.tab.expect_download() as download:
        page.click("Save view")
    download.value.save_as(path := tmp_path / download.value.suggested_filename)

    copy = Page(browser, path)

    assert (path.name, copy.troubles) == ("page0-view.html", [])
    assert view_of(copy) == views[-1]


@pytest.mark.parametrize(
    "damage",
    ["ranges=9-2", "ranges=0-99", "unit=4", "across=constructor&unit=0.5", "zoom=1.x", "focus=1e9"],
)
def test_damaged_address_gives_the_default_view(browser, open_page, tmp_path, damage):
    page = open_page(write_ranks(tmp_path / "job"))
    default = view_of(page)
    page.click("Inverted")

    other = Page(
        browser, page.path, fragment=page.tab.url.partition("#")[2].replace("inverted=true", damage)
    )

    assert (view_of(other), other.troubles) == (default, [])


def test_address_of_another_export_is_ignored(browser, open_page, explored, tmp_path):
    page, _ = explored
    other = open_page(write_phases(tmp_path / "phases"))

    reopened = Page(browser, other.path, fragment=page.tab.url.partition("#")[2])

    assert view_of(reopened) == view_of(other)


def test_double_click_and_each_new_search_are_one_step(open_page, tmp_path):
    page = open_page(write_ranks(tmp_path / "job"))
    page.drag(0.15, 0.65)
    dragged, search = view_of(page), page.tab.get_by_label("Search")

    page.tab.locator(".strip").dblclick()
    search.fill("setup")
    search.fill("solve")

    page.tab.go_back()
    assert search.input_value() == "setup"
    page.tab.go_back()
    page.tab.go_back()
    assert view_of(page) == dragged


def test_address_opens_on_the_box_of_the_cursor(browser, known):
    known.press("ArrowDown", "ArrowDown", "ArrowDown")
    wait_until(lambda: known.tab.evaluate("location.hash").count(".") == 2)

    other = Page(browser, known.path, fragment=known.tab.evaluate("location.hash")[1:])

    assert "This box" in known.text("#selection")
    assert (other.text("#selection"), other.troubles) == (known.text("#selection"), [])


def test_address_opens_on_the_evidence_which_is_marked_until_the_next_choice(
    browser, open_page, tmp_path
):
    page = open_page(write_ranks(tmp_path / "job"))
    page.click("Show evidence")
    wait_until(lambda: "evidence" in page.tab.evaluate("location.hash"))

    other = Page(browser, page.path, fragment=page.tab.evaluate("location.hash")[1:], height=400)

    assert other.text(".evidence h2") == "Heat map"
    assert other.is_in_view(".heat")
    other.tab.get_by_label("Rank, thread or host").select_option("rank 1")
    assert other.tab.locator(".evidence").count() == 0
