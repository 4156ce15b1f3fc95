"""The page in Firefox, with each kind of profile. The other files go into detail, in Chromium."""

import pytest

from tests.page.stores import write_phases, write_ranks
from tests.support.checks import wait_until
from tests.support.clusters import write_cluster
from tests.support.command import Opctl
from tests.support.firefox import FirefoxPage, find_firefox, firefox
from tests.support.graphs import WHOLE_STACKS, joined, named_stacks, places, write_known
from tests.support.stores import writing


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("firefox")


@pytest.fixture(scope="module")
def driver(home):
    if not find_firefox():
        pytest.skip("Firefox is not installed")
    with firefox(home) as running:
        yield running


@pytest.fixture
def open_page(driver, tmp_path):
    def export_and_open(session_dir, *arguments):
        Opctl(session_dir)("export", "-o", tmp_path / "page.html", *arguments)
        page = FirefoxPage(driver, (tmp_path / "page.html").as_uri())
        assert page.state == "ready"
        return page

    yield export_and_open
    assert driver.execute_script("return troubles", sandbox=None) == []


def test_finding_rank_and_address_of_a_job(open_page, driver, home, tmp_path):
    page = open_page(write_ranks(tmp_path / "job"), "--no-source")
    assert "The other ranks wait for rank 2" in page.text(".findings")
    assert "--no-source" in page.text("#source")
    assert min(map(page.colors, (".heat", ".strip", ".flames canvas"))) > 3

    page.click("Show evidence")
    assert page.text("#selection .chip") == "rank 2"
    page.drag(".heat", (0.5, 0.1))
    assert "40.00%" in page.text("#selection .of-function")
    driver.go_back()
    wait_until(lambda: page.text("#selection .chip") == "rank 2")
    page.click("Save view")
    wait_until(lambda: (saved := home / "page-view.html").exists() and saved.stat().st_size)
    for url in (driver.get_url(), (home / "page-view.html").as_uri()):
        assert "80.00%" in FirefoxPage(driver, url).text("#selection .of-function")


def test_range_across_a_gap_with_search_and_keys(open_page, tmp_path):
    page = open_page(write_phases(tmp_path / "store"))

    page.drag(".strip", (0.3, 0.5), (0.6, 0.5))
    assert page.text(".figure") == "50 samples"
    page.press("exp", "ENTER", on=".search input")
    assert page.text(".search output") == "40.00%"
    page.press("ARROW_UP")
    assert page.text("#selection .name") == "solve"


def test_several_hosts_without_stacks(open_page, tmp_path):
    page = open_page(write_cluster(tmp_path / "nodes"))

    page.click("Hosts")
    page.drag(".heat", (0.5, 0.6))

    assert page.text("#selection") == "node03"
    assert "100.00% 4,000 solve" in page.text("#symbols")


def test_several_events(open_page, tmp_path):
    with writing(tmp_path / "store") as store:
        at = places(store)
        store.begin("cycles", "page-faults")
        cycles = named_stacks(at, {"main solve": 10}, event="cycles")
        store.flush(joined(cycles, named_stacks(at, {"main parse": 7}, event="page-faults")))
    page = open_page(tmp_path / "store")

    page.click("page-faults")

    assert page.text("#symbols tbody:last-child tr") == "100.00% 100.00% 7 parse app"


def test_comparison(open_page, tmp_path):
    for name, samples in (("old", 4000), ("new", 1000)):
        write_known(tmp_path / name, WHOLE_STACKS | {"start main solve": samples})
    page = open_page(tmp_path / "new", "--baseline", tmp_path / "old")

    assert page.text(".findings p") == "-3 s (-75.0%)* in solve"
