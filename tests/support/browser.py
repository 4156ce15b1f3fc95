"""Headless Chromium, for the tests, the benchmark and the picture of the exported page."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

# Without these it calls home as soon as it starts.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# A script that waits until the page has been drawn again.
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def find_chromium() -> str | None:
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS)
        with contextlib.closing(browser):
            yield browser


def new_tab(browser: Browser, width: int = 1280, height: int = 900, **options: Any) -> Page:
    options = {"timezone_id": "UTC", "offline": True, **options}
    return browser.new_page(viewport={"width": width, "height": height}, **options)


def show(tab: Page, path: Path, fragment: str | None = None) -> str | None:
    """Open a page. Return "ready" once it is drawn, or "failed"."""
    tab.goto(path.as_uri() + (f"#{fragment}" if fragment else ""))
    return tab.get_attribute("body[data-state]", "data-state")
