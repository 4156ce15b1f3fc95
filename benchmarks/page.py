"""How long the exported page takes to open, with 100,000 distinct stacks."""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import OPCTL, Bench, Figure, wall_seconds_of
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.series import SeriesKey
from opcore.model.stacks import Stacks
from opcore.store import kept, owned
from opcore.symboltable import SymbolTable
from opctld.flush.writer import SessionWriter
from tests.support.browser import chromium, new_tab, show

STACKS = 100_000
FUNCTIONS = 20_000
MINUTES = 120
_MINUTE_NS = 60 * 10**9
_PERIOD_NS = 10**6
_FUNCTION_BYTES = 16
_NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def measure(bench: Bench, stacks: int = STACKS) -> Iterator[Figure]:
    session_dir, page = bench.new_folder(), bench.new_folder() / "page.html"
    samples = _write_store(session_dir, _distinct_stacks(stacks))
    export_seconds = wall_seconds_of(OPCTL, "export", "--session-dir", session_dir, "-o", page)
    opening, inverting = [], []
    with chromium() as browser:
        for _ in range(bench.rounds):
            tab = new_tab(browser, width=1920, height=1080)
            start = time.perf_counter()
            state = show(tab, page)
            tab.evaluate(_NEXT_FRAME)
            opening.append(time.perf_counter() - start)
            if state != "ready" or f"{samples:,}" not in tab.inner_text(".figures"):
                raise RuntimeError("the page did not show the profile")
            start = time.perf_counter()
            tab.keyboard.press("i")
            tab.evaluate(_NEXT_FRAME)
            inverting.append(time.perf_counter() - start)
            tab.close()
    yield Figure(
        f"seconds until the page with {stacks:,} distinct stacks is drawn",
        opening,
        2,
        f"it has {page.stat().st_size / 1e6:.1f} MB, took {export_seconds:.1f} s to export, "
        f"and takes {statistics.median(inverting):.2f} s to invert",
    )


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


def _write_store(session_dir: Path, stacks: list[tuple[int, ...]]) -> int:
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
        key, series = Key("cpu-clock", image.path), {}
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
