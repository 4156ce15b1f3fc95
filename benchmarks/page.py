"""How long a page with 100,000 distinct stacks takes to export, to open and to answer."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from playwright.sync_api import Page

from benchmarks.harness import OPCTL, Bench, Figure, wall_seconds_of
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.series import SeriesKey
from opcore.model.stacks import Stacks
from opcore.store import kept, owned
from opcore.symboltable import SymbolTable
from opctld.flush.writer import SessionWriter
from tests.support.browser import NEXT_FRAME, chromium, new_tab, show

STACKS = 100_000
FUNCTIONS = 20_000
MINUTES = 120
_MINUTE_NS = 60 * 10**9
_PERIOD_NS = 10**6
_FUNCTION_BYTES = 16
# Notes the time from each input until the frame after it, which leaves out the driver's own.
_TIME_INPUTS = """
    window.times = [];
    for (const type of ["keydown", "input", "pointerdown", "click", "popstate"]) {
        addEventListener(type, ({ timeStamp }) => requestAnimationFrame(
            () => setTimeout(() => times.push(performance.now() - timeStamp))), true);
    }
"""


def measure(bench: Bench, stacks: int = STACKS) -> Iterator[Figure]:
    distinct = _distinct_stacks(stacks)
    for what, job in (("of no job", None), ("of a job, with its summary", "7")):
        session_dir, page = bench.new_folder(), bench.new_folder() / "page.html"
        samples = _write_store(session_dir, distinct, job)
        command = OPCTL, "export", "--session-dir", session_dir, "-o", page
        seconds = [wall_seconds_of(*command) for _ in range(bench.rounds)]
        size = f"the page has {page.stat().st_size / 1e6:.1f} MB"
        yield Figure(f"seconds to export {stacks:,} distinct stacks {what}", seconds, 2, size)
    opening, answers = [], defaultdict(list)
    with chromium() as browser:
        for _ in range(bench.rounds):
            tab = new_tab(browser, width=1920, height=1080)
            tab.add_init_script(_TIME_INPUTS)
            start = time.perf_counter()
            state = show(tab, page)
            tab.evaluate(NEXT_FRAME)
            opening.append(time.perf_counter() - start)
            if state != "ready" or f"{samples:,}" not in tab.inner_text(".figures"):
                raise RuntimeError("the page did not show the profile")
            for name, act in _interactions(tab):
                act()
                tab.evaluate(f"{NEXT_FRAME}.then(() => {NEXT_FRAME})")
                answers[name].append(max(tab.evaluate("times.splice(0)")))
            tab.close()
    yield Figure("seconds until that page is drawn", opening, 1, "in headless Chromium")
    medians = Counter({name: sorted(ms)[len(ms) // 2] for name, ms in answers.items()})
    listed = ", ".join(f"{name} {ms:.0f}" for name, ms in medians.most_common())
    slowest = answers[medians.most_common(1)[0][0]]
    yield Figure("milliseconds for its slowest interaction", slowest, 100, listed)


def _interactions(tab: Page) -> list[tuple[str, Callable[[], object]]]:
    def button(name: str) -> Callable[[], None]:
        return tab.get_by_role("button", name=name, exact=True).click

    search, graph = tab.get_by_label("Search"), tab.locator(".flames")
    return [
        ("zoom", lambda: graph.click(position={"x": 40, "y": 110})),
        ("move", lambda: graph.press("ArrowDown")),
        ("unzoom", lambda: graph.press("Escape")),
        ("select a range", tab.locator(".strip").click),
        ("clear it", button("Whole range")),
        ("stack by category", button("By category")),
        ("search", lambda: search.fill("step_19")),
        ("go to a match", lambda: search.press("Enter")),
        ("end the search", lambda: search.press("Escape")),
        ("sort", button("Symbol")),
        ("pick a row", tab.locator("#symbols tbody:last-child tr").first.click),
        ("focus", button("Callees")),
        ("back", tab.go_back),
        ("invert", button("Inverted")),
    ]


def _distinct_stacks(count: int) -> list[tuple[int, ...]]:
    """Each branches off an earlier one. They are about 30 frames deep, and share about 20."""
    chance = random.Random(1)
    stacks: list[tuple[int, ...]] = [tuple(range(30))]
    seen = set(stacks)
    while len(stacks) < count:
        trunk = chance.choice(stacks)[: chance.randint(8, 60)][: -chance.randint(1, 8)]
        stack = (*trunk, *(chance.randrange(FUNCTIONS) for _ in range(chance.randint(4, 16))))
        if stack not in seen:
            seen.add(stack)
            stacks.append(stack)
    return stacks


def _write_store(session_dir: Path, stacks: list[tuple[int, ...]], job: str | None) -> int:
    """Each stack is in three time slices. Returns the number of samples."""
    chance = random.Random(2)
    table = SymbolTable()
    for number in range(FUNCTIONS):
        name = f"model::Part{number // 20}<double>::step_{number}(Grid const&, int)"
        table.append(number * _FUNCTION_BYTES, _FUNCTION_BYTES, name.encode())
    by_minute = defaultdict(list)
    for rank, stack in enumerate(stacks, 1):
        for minute in chance.sample(range(MINUTES), 3):
            by_minute[minute].append((stack, 1 + 10_000 // rank))
    first_ns = (time.time_ns() // _MINUTE_NS - MINUTES) * _MINUTE_NS
    with owned.own(str(session_dir)) as root:
        symbols = kept.store(root, lambda: [kept.compress(table.to_bytes())])
        image = Image("/opt/model", "b1" * 20, symbols)
        key, series = Key("cpu-clock", image.path, job=job), {}
        for minute, counted in by_minute.items():
            address = SeriesKey(0, image, first_ns + minute * _MINUTE_NS, _MINUTE_NS, key)
            series[address] = _histogram(image, counted)
        samples = sum(histogram.samples for histogram in series.values())
        SessionWriter(root).commit(series, {"stored": samples})
    return samples


def _histogram(image: Image, counted: list[tuple[tuple[int, ...], int]]) -> Histogram:
    histogram = Histogram((stack[-1] * _FUNCTION_BYTES, n, n * _PERIOD_NS) for stack, n in counted)
    histogram.stacks = Stacks()
    for stack, samples in counted:
        frames = [(image, number * _FUNCTION_BYTES) for number in stack]
        histogram.stacks.add_stack(frames, samples, samples * _PERIOD_NS)
    return histogram
