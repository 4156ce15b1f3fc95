"""Deep stacks that are seldom alike make a small store with millions of frames."""

import json
import random
import subprocess
from collections import Counter
from itertools import pairwise

import pytest

import opctl
from opcore.model.histogram import Histogram
from opcore.model.stacks import Stacks
from tests.support.checks import assert_refused
from tests.support.command import OPCTL, Opctl
from tests.support.graphs import named_stacks, places
from tests.support.stores import PERIOD, counts, writing

DEPTH, SAMPLES = 480, 6000
# The search that must fit in 1 GB has four times as many samples.
LIMIT = ["prlimit", f"--as={10**9 // 4}"]
FUNCTIONS = {"/opt/app": ["main", "left", "right", "leaf"], "/lib/libc.so.6": ["start"]}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    command = Opctl(tmp_path_factory.mktemp("deep") / "store")
    dice = random.Random(1)
    with writing(command.session_dir) as store:
        at = places(store, FUNCTIONS)
        stacks = Stacks()
        for _ in range(SAMPLES):
            turns = dice.choices([at["left"], at["right"]], k=DEPTH)
            stacks.add_stack([at["start"], at["main"], *turns, at["leaf"]], 1, PERIOD)
        image, offset = at["leaf"]
        (address,) = counts(image, {})
        histogram = Histogram([(offset, SAMPLES, SAMPLES * PERIOD)])
        histogram.stacks = stacks
        store.begin()
        store.flush({address: histogram})
    return command


@pytest.mark.parametrize("words", ["-l", "-l --through libc.so.6", "--calls *"])
def test_inclusive_cost_counts_each_stack_once(search, words):
    rows = json.loads(search("report", "--json", *words.split(), prefix=LIMIT))["rows"]

    assert {row["symbol"]: row["inclusive_samples"] for row in rows} == dict.fromkeys(
        ["start", "main", "left", "right", "leaf"], SAMPLES
    )


@pytest.mark.parametrize(
    "words",
    [
        "report --tree --keep-recursion --exclude-symbol none",
        "report --tree --keep-recursion --symbol left",
        "report --tree bottom-up --keep-recursion",
        "diff current current --inclusive",
    ],
)
def test_trees_and_comparisons_fit(search, words):
    assert "right" in search(*words.split(), prefix=LIMIT)


@pytest.mark.parametrize("name", ["page.html", "profile.pb.gz", "gmon.out"])
def test_exports_fit(search, tmp_path, name):
    search("export", "-o", tmp_path / name, prefix=LIMIT)

    assert (tmp_path / name).stat().st_size > 100


def test_archive_and_folded_stacks_fit_and_hold_every_frame(search, tmp_path):
    search("archive", "-o", tmp_path / "archive", prefix=LIMIT)
    lines = Opctl(tmp_path / "archive")("export", "--format=folded", "-o-", prefix=LIMIT)

    assert Counter(line.count(";") for line in lines.splitlines()) == {DEPTH + 2: SAMPLES}


def test_whole_tree_is_written_as_it_is_made(search):
    words = "report", "--tree", "--keep-recursion", "--json", "--session-dir", search.session_dir
    with subprocess.Popen([*LIMIT, OPCTL, *words], stdout=subprocess.PIPE) as child:
        start = child.stdout.read(10**6)
        child.stdout.close()

    assert b'"depth": 482' in start
    assert child.returncode == 0


def test_tree_that_is_too_long_to_draw_is_refused(search):
    result = search.attempt("report", "--tree", "--keep-recursion", "-t", "0")

    assert_refused(result, 2, "200,000 rows", "--csv")


def test_inclusive_sums_and_calls_agree_with_a_plain_count(tmp_path):
    dice = random.Random(2)
    names = FUNCTIONS["/opt/app"]
    drawn = Counter(tuple(dice.choices(names, k=dice.randint(1, 9))) for _ in range(2000))
    with writing(tmp_path) as store:
        store.begin()
        store.flush(named_stacks(places(store, FUNCTIONS), drawn))
    inclusive, calls = Counter(), Counter()
    for stack, samples in drawn.items():
        inclusive.update(dict.fromkeys(stack, samples))
        calls.update(dict.fromkeys(pairwise(stack), samples))

    rows = opctl.load(tmp_path).calls("*")["rows"]

    assert {row["symbol"]: row["inclusive_samples"] for row in rows} == inclusive
    assert {(r["symbol"], c["symbol"]): c["samples"] for r in rows for c in r["callees"]} == calls
