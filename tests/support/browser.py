"""Headless Chromium, for the tests, the benchmark and the picture of the exported page."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

# Without these it calls home as soon as it starts.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS)
        with contextlib.closing(browser):
            yield browser


def new_tab(browser, width=1280, height=900, **options):
    options = {"timezone_id": "UTC", "offline": True} | options
    return browser.new_page(viewport={"width": width, "height": height}, **options)


def show(tab, path):
    """Returns "ready" once the page is drawn, or "failed"."""
    tab.goto(path.as_uri())
    return tab.wait_for_selector("body[data-state]").get_attribute("data-state")
