import itertools

import pytest

from tests.support.browser import chromium, find_chromium
from tests.support.command import Opctl
from tests.support.graphs import write_known
from tests.support.pages import Page


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        pytest.skip("Chromium is not installed")
    with chromium() as running:
        yield running


@pytest.fixture
def open_page(browser, tmp_path):
    """Exports a store and opens that. The test fails if the page had any trouble."""
    pages, numbers = [], itertools.count()

    def export_and_open(session_dir, *arguments, **options):
        path = tmp_path / f"page{next(numbers)}.html"
        Opctl(session_dir)("export", "-o", path, *arguments)
        pages.append(page := Page(browser, path, **options))
        assert page.state == "ready", page.troubles
        return page

    yield export_and_open
    for page in pages:
        page.tab.close()
    assert [trouble for page in pages for trouble in page.troubles] == []


@pytest.fixture
def known(open_page, tmp_path):
    write_known(tmp_path / "known")
    return open_page(tmp_path / "known")
