"""Comparisons of stores whose contents are known."""

import csv
import io
import math
import os
import random
from collections import Counter

import pytest

import opctl
from opanalysis.reports.diff.comparison import compare
from opanalysis.reports.diff.noise import Cost, beyond_noise, share_p_value
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.stores import MINUTE, NOON, counts, writing

MILLISECOND = 10**6
FUNCTIONS = 300
WEIGHTS = [1 / (rank + 1) for rank in range(FUNCTIONS)]


@pytest.fixture
def builds(tmp_path):
    """The sessions previous and current: two builds, at two paths, at two rates."""
    command = Opctl(tmp_path / "store")
    with writing(command.session_dir) as store:
        functions = [(0, 8, "solve"), (8, 8, "parse"), (16, 8, "log"), (24, 8, "retired")]
        app = store.image("/v1/app", functions, build="01" * 20)
        store.begin()
        store.flush(counts(app, {0: 6000, 8: 3000, 16: 100, 24: 2, 64: 898}, period=MILLISECOND))
    command("save", "previous")
    with writing(command.session_dir) as store:
        app = store.image("/v2/app", [(0, 8, "parse"), (8, 8, "log"), (16, 8, "solve")], "02" * 20)
        store.begin()
        store.flush(counts(app, {16: 400, 0: 500, 8: 12, 64: 88}, period=6 * MILLISECOND))
    return command


def changes(comparison):
    return {row["symbol"]: row["change"] for row in comparison["rows"] if row["significant"]}


def test_text(builds, golden):
    golden("diff.txt", builds("diff", env=os.environ | {"TZ": "UTC"}))


@pytest.mark.parametrize("by", ["symbol", "image,symbol"])
def test_functions_pair_across_builds_paths_and_rates(builds, by):
    comparison = builds.json("diff", "previous", "current", "--by", by)

    assert changes(comparison) == {"solve": -20}
    (parse,) = (row for row in comparison["rows"] if row["symbol"] == "parse")
    assert parse["old_events"] == parse["new_events"] == 3000 * MILLISECOND
    assert parse["cost_change"] == 0


def test_nameless_rows_of_different_builds_are_neither_paired_nor_tested(builds):
    rows = builds.json("diff", "--symbol", "app+*")["rows"]

    assert [(r["build"], r["old_samples"], r["new_samples"], r["p_value"]) for r in rows] == [
        ("01" * 20, 898, 0, None),
        ("02" * 20, 0, 88, None),
    ]


def test_nameless_rows_of_one_build_pair_between_ranges_and_under_another_name(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        store.flush(counts(store.image("/a", []), {1: 900, 2: 100}))
        later = counts(store.image("/b", []), {1: 100, 2: 900}, start=NOON + MINUTE)
        store.flush(later, at=NOON + 2 * MINUTE)

    comparison = Opctl(tmp_path).json("diff", "..2026-01-01T12:01Z", "2026-01-01T12:01Z..")

    assert changes(comparison) == {"b+0x1": -80, "b+0x2": 80}


def test_ranges_that_share_a_slice_say_so(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        store.flush(counts("/a", {1: 900}))

    ranges = "..2026-01-01T12:00:30Z", "2026-01-01T12:00:30Z.."

    assert "same samples" in " ".join(Opctl(tmp_path).json("diff", *ranges)["warnings"])


def test_sides_may_be_archives_and_directories(builds, tmp_path):
    old, new = tmp_path / "old.tar.zst", tmp_path / "new"
    builds("archive", "-o", old, "--session", "previous")
    builds("archive", "-o", new)
    expected = builds.json("diff")["rows"]

    for sides in (
        (old, new),
        (old,),
        ("previous", builds.session_dir),
        ("--archive", old, "--archive", new),
        ("--session", "previous,current"),
    ):
        assert builds.json("diff", *sides)["rows"] == expected


def test_csv_holds_the_chosen_rows_with_numbers_as_numbers(builds):
    rows = csv.DictReader(io.StringIO(builds("diff", "--csv", "--significant")))

    assert [(row["symbol"], row["change"], row["significant"]) for row in rows] == [
        ("solve", "-20.0", "true"),
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        (["previus"], 1, "did you mean previous"),
        (["gone.tar.zst"], 1, "there is no gone.tar.zst"),
        (["1h..2h", "current"], 2, "swap"),
        (["..2001-01-01", "current"], 1, "has no samples"),
        (["--by", "time"], 2, "two ranges"),
    ],
)
def test_impossible_request_names_its_cure(builds, arguments, status, phrase):
    assert_refused(builds.attempt("diff", *arguments), status, phrase)


def test_different_events_are_not_compared(builds, tmp_path):
    with writing(tmp_path / "other") as store:
        store.begin("cycles")
        store.flush(counts("/a", {0: 1}, event="cycles"))

    assert_refused(builds.attempt("diff", tmp_path / "other"), 1, "the same --event")


def draw(dice, samples, weights=WEIGHTS):
    return Counter(dice.choices(range(FUNCTIONS), weights, k=samples))


def marks(*sides):
    """Each side is a list of draws, each with its period."""
    costs = []
    for side in sides:
        rows, total = [Cost() for _ in range(FUNCTIONS)], Cost()
        for drawn, period in side:
            for function, samples in drawn.items():
                rows[function].add(samples, samples * period)
                total.add(samples, samples * period)
        costs.append([(row, total) for row in rows])
    return beyond_noise([share_p_value(*old, *new) for old, new in zip(*costs, strict=True)])


@pytest.mark.parametrize(
    "sides",
    [
        ([(5000, 1)], [(5000, 1)]),
        ([(200, 50)], [(10000, 1)]),
        ([(500, 10), (5000, 1)], [(5000, 2)]),
    ],
    ids=["one rate", "two rates", "two rates on one side"],
)
def test_draws_from_one_distribution_are_almost_never_marked(sides):
    dice = random.Random(1)

    alarms = sum(
        bool(marks(*([(draw(dice, n), period) for n, period in side] for side in sides)))
        for _ in range(200)
    )

    assert alarms <= 4  # 1% of 200 is 2.


def test_planted_change_is_marked_and_nothing_else(tmp_path):
    dice = random.Random(2)
    planted = [weight * (2 if rank == 20 else 1) for rank, weight in enumerate(WEIGHTS)]
    for name, samples, weights in (("old", 20000, WEIGHTS), ("new", 60000, planted)):
        with writing(tmp_path / name) as store:
            app = store.image("/app", [(rank, 1, f"f{rank}") for rank in range(FUNCTIONS)])
            store.begin()
            store.flush(counts(app, draw(dice, samples, weights), period=600000 // samples))

    comparison = compare(*((name, opctl.load(tmp_path / name)) for name in ("old", "new")))

    assert list(changes(comparison)) == ["f20"]


def test_few_long_periods_count_as_few_samples_among_many_short_ones(tmp_path):
    for name, slow in (("old", {0: 7, 1: 3}), ("new", {0: 3, 1: 7})):
        with writing(tmp_path / name) as store:
            app = store.image("/app", [(0, 1, "f"), (1, 1, "g")])
            store.begin()
            store.flush(counts(app, {0: 5000, 1: 5000}, period=1))
            store.flush(counts(app, slow, period=1000))

    comparison = compare(*((name, opctl.load(tmp_path / name)) for name in ("old", "new")))

    assert sorted(row["change"] for row in comparison["rows"]) == [-20, 20]
    assert changes(comparison) == {}


def test_p_value_is_close_to_that_of_fishers_exact_test():
    old, new, total = Cost(10, 10, 10), Cost(30, 30, 30), Cost(1000, 1000, 1000)
    ways = [math.comb(1000, k) * math.comb(1000, 40 - k) for k in range(41)]

    assert share_p_value(old, total, new, total) == pytest.approx(
        2 * sum(ways[:11]) / sum(ways), rel=0.1
    )


def test_address_pairs_by_build_under_any_name(tmp_path):
    command = Opctl(tmp_path)
    for path in ("/opt/before", "/opt/after"):
        with writing(tmp_path) as store:
            store.begin()
            store.flush(counts(store.image(path, [(0, 8, "solve")]), {4: 10}))
        if path == "/opt/before":
            command("save", "previous")

    (row,) = command.json("diff", "--by", "address")["rows"]

    assert (row["image"], row["old_samples"], row["new_samples"]) == ("after", 10, 10)


def test_missing_side_lists_the_sessions(builds):
    assert_refused(builds.attempt("diff", "monday"), 1, "its sessions are current, previous")
