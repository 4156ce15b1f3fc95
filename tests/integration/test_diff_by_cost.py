"""What `diff` ranks and marks, which view it takes, and what it says of its two sides."""

import random

import pytest

from opanalysis.reports.diff.noise import Cost, Slack, beyond_noise, cost_p_value
from opcore.model.stacks import TRUNCATED
from tests.support.command import Opctl
from tests.support.graphs import joined, named_stacks, places
from tests.support.stores import MINUTE, NOON, counts, writing

MILLISECOND = 10**6
NAMES = ["solve", "parse", "sort", "log", *(f"rare{n}" for n in range(20))]


def write(path, samples, *, period=MILLISECOND, minutes=1, job=None, **counters):
    with writing(path) as store:
        app = store.image("/app", [(n, 1, name) for n, name in enumerate(NAMES)])
        offsets = {NAMES.index(name): n for name, n in samples.items()}
        store.begin()
        for minute in dict.fromkeys((0, minutes - 1)):
            start = NOON + minute * MINUTE
            series = counts(app, offsets, period=period, start=start, job=job)
            store.flush(series, at=start + MINUTE, **counters)
    return path


def diff(old, new, *options):
    return Opctl(new).json("diff", old, new, *options)


def marked(comparison):
    return [row["symbol"] for row in comparison["rows"] if row["significant"]]


def test_only_the_function_that_got_cheaper_is_marked_and_it_leads(tmp_path):
    old = write(tmp_path / "old", {"solve": 8000, "parse": 4000, "sort": 2000, "log": 1000})
    samples = {"solve": 500, "parse": 1020, "sort": 490, "log": 255}
    new = write(tmp_path / "new", samples, period=4 * MILLISECOND)

    by_cost, by_share = diff(old, new), diff(old, new, "--view", "share")

    assert (by_cost["view"], marked(by_cost)) == ("cost", ["solve"])
    assert [row["symbol"] for row in by_cost["rows"]] == NAMES[:4]
    assert by_cost["rows"][0]["cost_change"] == -75
    assert (by_share["view"], marked(by_share)) == ("share", NAMES[:4])
    assert "View:     change of share" in Opctl(new)("diff", old, new, "--view", "share")


def test_a_few_percent_are_not_marked_however_many_samples_show_them(tmp_path):
    old = write(tmp_path / "old", {"solve": 10**6, "parse": 10**6})
    new = write(tmp_path / "new", {"solve": 1_040_000, "parse": 1_070_000})

    assert marked(diff(old, new)) == ["parse"]
    assert marked(diff(old, new, "--tolerance", 1)) == ["parse", "solve"]


@pytest.mark.parametrize("periods", [(1, 1), (1, 50), (20, 1)])
def test_costs_at_the_edge_of_the_tolerance_are_almost_never_marked(periods):
    dice = random.Random(3)

    def side(period, scale):
        """Each of 50 functions is hit by a Poisson process, for a time that falls with its rank."""
        rows, total = [], Cost()
        for rank in range(50):
            samples, left = 0, scale * 1000 / (rank + 1)
            while (left := left - period * dice.expovariate(1)) > 0:
                samples += 1
            rows.append(Cost())
            for cost in (rows[-1], total):
                cost.add(samples, samples * period)
        return [(row, total) for row in rows]

    alarms = 0
    for _ in range(200):
        pairs = zip(side(periods[0], 1), side(periods[1], 1.05), strict=True)
        alarms += bool(beyond_noise([cost_p_value(*a, *b, Slack(1.05)) for a, b in pairs]))

    assert alarms <= 4  # 1% of 200 is 2.


def test_ranges_of_unlike_length_are_compared_by_share(tmp_path):
    with writing(tmp_path) as store:
        app = store.image("/app", [(0, 1, "solve"), (1, 1, "parse")])
        store.begin()
        for start in range(NOON, NOON + 4 * MINUTE, MINUTE):
            store.flush(counts(app, {0: 3000, 1: 1000}, start=start), at=start + MINUTE)

    def split_at(minute):
        time = f"2026-01-01T12:0{minute}Z"
        return Opctl(tmp_path).json("diff", f"..{time}", f"{time}..")

    unlike, alike = split_at(3), split_at(2)

    assert (unlike["view"], marked(unlike), unlike["warnings"]) == ("share", [], [])
    assert "180 s and 60.0 s" in unlike["view_reason"]
    assert (alike["view"], marked(alike)) == ("cost", [])


@pytest.mark.parametrize(
    ("minutes", "job", "view"), [(600, None, "share"), (600, "7", "cost"), (10, None, "cost")]
)
def test_long_sessions_are_stretches_of_time_but_jobs_are_runs(tmp_path, minutes, job, view):
    old = write(tmp_path / "old", {"solve": 100}, minutes=minutes, job=job)
    new = write(tmp_path / "new", {"solve": 50}, minutes=minutes // 2, job=job)

    assert diff(old, new)["view"] == view


def test_rows_of_one_sample_are_summed_in_one_line(tmp_path):
    old = write(tmp_path / "old", {"solve": 100} | dict.fromkeys(NAMES[4:16], 1))
    new = write(tmp_path / "new", {"solve": 100} | dict.fromkeys(NAMES[14:], 1))

    text = Opctl(new)("diff", old, new)

    (line,) = (line for line in text.splitlines() if "20 rows of one sample" in line)
    assert line.split()[:4] == ["0.012", "s", "0.010", "s"]
    assert "rare" not in text
    assert len(diff(old, new)["rows"]) == 21


def test_lost_samples_do_not_make_a_function_cheaper(tmp_path):
    old = write(tmp_path / "old", {"solve": 50000, "parse": 50000})
    new = write(tmp_path / "new", {"solve": 35000, "parse": 7000}, lost=18000)

    comparison = diff(old, new)

    assert marked(comparison) == ["parse"]
    assert "30.0% of the samples were lost" in " ".join(comparison["warnings"])


def test_truncated_stacks_do_not_make_a_caller_cheaper(tmp_path):
    for name, whole in (("old", 10000), ("new", 6000)):
        with writing(tmp_path / name) as store:
            at = places(store)
            cut = named_stacks(at, {"solve exp": 10001 - whole}, TRUNCATED)
            store.begin()
            store.flush(joined(named_stacks(at, {"main solve exp": whole}), cut))

    assert marked(diff(tmp_path / "old", tmp_path / "new", "--inclusive")) == []


def test_only_sides_that_hold_the_same_samples_are_said_to(tmp_path):
    command, archive = Opctl(tmp_path / "store"), tmp_path / "archive"
    with writing(command.session_dir) as store:
        app = store.image("/app", [(0, 1, "solve")])
        store.begin()
        store.flush(counts(app, {0: 300}, job="1") | counts(app, {0: 300}, job="2"))
    command("archive", "-o", archive, "--job", 1)

    def overlap(*sides):
        return [w for w in command.json("diff", *sides)["warnings"] if "same samples" in w]

    assert overlap("--job", 1, "--job", 2) == []
    assert overlap(archive, "current") == ["both sides hold some of the same samples, 300 in all"]


def test_each_side_names_its_store_and_a_range_spans_sessions(tmp_path):
    command = Opctl(tmp_path)
    for minute, name in enumerate(("monday", "tuesday", None)):
        start = NOON + minute * MINUTE
        with writing(tmp_path) as store:
            app = store.image("/app", [(0, 1, "solve")])
            store.begin(at=start)
            store.flush(counts(app, {0: 1000}, start=start), at=start + MINUTE)
        if name:
            command("save", name)
    sides = "..2026-01-01T12:02Z", "2026-01-01T12:02Z.."

    comparison, text = command.json("diff", *sides), command("diff", *sides)

    assert (comparison["old"]["total"], comparison["new"]["total"]) == (2000, 1000)
    assert (comparison["view"], marked(comparison), comparison["warnings"]) == ("share", [], [])
    assert f"Store:    {tmp_path} (sessions monday, tuesday)" in text
    assert comparison["new"]["stores"][0]["sessions"][-1] == "current"
