"""The page as a whole: its source, its accounting, odd names, its policy and its looks."""

import re
import shutil
from importlib import resources

import pytest

from opanalysis.exports.html.document import SCRIPTS, STYLES
from tests.page.stores import write_ranks
from tests.support.binaries import store_samples
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.graphs import named_stacks, places, places_in, write_known
from tests.support.pages import Page
from tests.support.programs import compile_c, run
from tests.support.stores import MINUTE, NOON, counts, writing

MARKUP = "</script><img src=x onerror=alert(1)><!--"
SOURCE = f"""int hot(int n)
{{
\treturn n * n; /* {MARKUP} */
}}
int cold(int n) {{ return n + 1; }}
"""


@pytest.fixture
def compiled(tmp_path):
    """A store with 90 samples in the first line of `hot`, and 10 in `cold`."""
    source = tmp_path / "<b>src" / "lib.c"
    source.parent.mkdir()
    source.write_text(SOURCE)
    flags = "-O0", "-shared", "-fPIC", "-nostdlib", "-Wl,--build-id"
    library = compile_c(tmp_path / "lib.so", source, *flags)
    symbols = [line.split() for line in run("nm", "--defined-only", library).splitlines()]
    at = {name: int(address, 16) for address, _, name in symbols}
    store_samples(tmp_path / "store", library, {at["hot"]: 90, at["cold"]: 10})
    return tmp_path / "store"


def test_source_shows_the_hottest_function_and_follows_the_table(open_page, compiled):
    page = open_page(compiled)

    assert page.text("#source h3").endswith("/<b>src/lib.c")
    assert f"90.00% 90 2 {{ 3 return n * n; /* {MARKUP} */" in page.text("#source table")
    page.tab.locator("#symbols tr", has_text="cold").click()
    assert "10.00% 10 5 int cold" in page.text("#source table")
    page.tab.get_by_label("Function").select_option(index=0)
    assert "hot" in page.text("#symbols [aria-current]")


def test_source_follows_the_range_and_the_rank(open_page, compiled, tmp_path):
    with writing(tmp_path / "ranks") as store:
        image, hot = places_in(store, tmp_path / "lib.so")["hot"]
        cold = places_in(store, tmp_path / "lib.so")["cold"][1]
        store.begin()
        for minute, rank, samples in [(0, 0, 10), (0, 1, 30), (1, 0, 50), (1, 1, 70)]:
            key = {"start": NOON + minute * MINUTE, "rank": rank, "job": "7"}
            store.flush(
                counts(image, {hot: samples, cold: 100 - samples}, **key), at=NOON + 2 * MINUTE
            )
    page = open_page(tmp_path / "ranks")
    page.tab.locator("#symbols tr", has_text="hot").click()

    assert "40.00% 160 2" in page.text("#source table")
    page.drag(0.7, 0.8)
    assert "60.00% 120 2" in page.text("#source table")
    page.tab.get_by_label("Rank, thread or host").select_option("rank 1")
    assert "70.00% 70 2" in page.text("#source table")
    assert page.text("#source select") == "70.00% hot 30.00% cold"


def test_source_can_be_left_out_or_found_elsewhere(open_page, compiled, tmp_path):
    assert open_page(compiled, "--no-source").text("#source .body").endswith("with --no-source")
    shutil.move(tmp_path / "<b>src", tmp_path / "moved")
    assert "lib.c · not found" in open_page(compiled).text("#source")
    assert "n * n" in open_page(compiled, "--source-dir", tmp_path / "moved").text("#source")
    result = Opctl(compiled).attempt(
        "export", "-o", tmp_path / "x.html", "--source-dir", "/no/such"
    )
    assert_refused(result, 2, "is not a folder")


def test_names_that_look_like_markup_stay_text(open_page, tmp_path):
    names = ["</script>", MARKUP, "${data}$style", "__proto__", "new\nline\udcff\u202e"]
    path, event = f"/opt/{MARKUP}", "<i>event"
    with writing(tmp_path / "<u>store") as store:
        store.begin(event, host=MARKUP)
        at = places(store, {path: names})
        store.flush(named_stacks(at, {tuple(names): 1}, event=event))
    page = open_page(tmp_path / "<u>store")

    shown = [*names[:-1], r"new\x0aline\xff\xe2\x80\xae"]
    assert set(page.table()) == set(shown)
    assert [page.box(0.5, row) for row in range(1, 6)] == shown
    assert path in page.text(".tooltip")
    assert f"Host {MARKUP}" in page.text("#accounting")
    assert "<u>store" in page.tab.title()
    assert page.tab.locator("img, i, u").count() == 0
    assert page.path.read_text().count("</script>") == 2


def test_policy_allows_the_page_its_own_code_and_nothing_else(known):
    policy = known.tab.locator("meta[http-equiv]").get_attribute("content")
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert "unsafe" not in policy
    with pytest.raises(Exception, match="TrustedHTML"):
        known.tab.evaluate("document.body.innerHTML = '<b>'")
    known.tab.close()
    known.troubles.clear()


def test_accounting_and_warnings_are_shown(open_page, tmp_path):
    with writing(tmp_path / "store") as store:
        store.begin()
        store.flush(counts("/gone/app", {1: 600}), filtered_idle=300, dropped_table_full=7, lost=2)
    page = open_page(tmp_path / "store")

    text = page.text("#accounting")
    assert "600 stored 300 filtered 7 dropped 2 lost" in text
    assert "Dropped 7 for want of room in memory" in text
    assert "cpu-clock at 199 Hz" in text
    assert "/gone/app has no names" in page.text(".warnings")
    assert (page.figures()["dropped or lost"], page.figures()["warning"]) == ("9", "1")


def test_share_of_truncated_stacks_is_in_the_accounting(known):
    assert "Truncated 6 of 100 stacks of cpu-clock (6.00%)" in known.text("#accounting")


def test_damaged_page_says_so(browser, known):
    text = known.path.read_text()
    known.path.write_text(text.replace('octet-stream">', 'octet-stream">AAAA'))
    page = Page(browser, known.path)

    assert page.state == "failed"
    assert "export it again" in page.text("#notice")


def test_theme_follows_the_system_until_it_is_switched(open_page, tmp_path):
    write_known(tmp_path / "known")
    page = open_page(tmp_path / "known", color_scheme="dark")

    def looks():
        background = page.tab.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", background)[0]), sum(page.pixel(0.2, 3))

    dark_page, dark_box = looks()
    page.click("Light or dark")
    light_page, light_box = looks()
    assert dark_page < 50 < 200 < light_page
    assert dark_box < light_box


@pytest.mark.parametrize("is_comparison", [False, True])
def test_narrow_window_needs_no_scrolling_sideways(open_page, compiled, is_comparison):
    page = open_page(compiled, *["--baseline", compiled] * is_comparison, width=360)

    assert page.tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.box(0.5, 3) == "hot"


def test_job_with_ranks_and_a_selection_fits_a_narrow_window(open_page, tmp_path):
    page = open_page(write_ranks(tmp_path / "job"), width=360)
    page.click("Show evidence")

    assert page.tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_every_asset_is_part_of_the_page():
    assets = resources.files("opanalysis.exports.html") / "assets"
    assert {path.name for path in assets.iterdir()} == {"page.html", *SCRIPTS, *STYLES}
