"""Inclusive cost, trees, callers and callees, from stores whose stacks are known."""

import csv
import io
import os
import tempfile
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opctl
from opanalysis.reports.diff.comparison import compare
from opcore.model.stacks import ARC
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.debugging import line_of, split
from tests.support.graphs import (
    WHOLE_STACKS,
    joined,
    named_stacks,
    places,
    places_in,
    write_known,
)
from tests.support.programs import compile_c
from tests.support.stores import MINUTE, NOON, counts, writing

UTC_ENVIRONMENT = os.environ | {"TZ": "UTC", "LC_ALL": "C.UTF-8"}
KNOWN_COSTS = {
    "start": (0, 94),
    "main": (2, 94),
    "solve": (10, 47),
    "walk": (20, 40),
    "visit": (0, 25),
    "parse": (11, 11),
    "exp": (54, 54),
    "page_fault": (3, 3),
}


@pytest.fixture
def known(tmp_path):
    write_known(tmp_path / "known")
    return Opctl(tmp_path / "known")


def costs(profile, by="symbol", **options):
    found = {}
    for row in profile.rows(by, **options):
        values = tuple(row[name] for name in by.split(","))
        found[values if values[1:] else values[0]] = row["samples"], row["inclusive_samples"]
    return found


def paths(report, cost="inclusive_samples"):
    found, path = {}, []
    for row in report["rows"]:
        path[row["depth"] :] = [row["symbol"]]
        found[" ".join(path)] = row[cost]
    return found


def calls(row, relation):
    return {call["symbol"]: call["samples"] for call in row[relation]}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("inclusive", "-l --inclusive -t 10"),
        ("top-down", "--tree"),
        ("bottom-up", "--tree bottom-up --depth 3 -t 5"),
        ("images", "--tree --by user,image"),
        ("calls", "--calls walk --calls solve"),
    ],
)
def test_text(known, golden, name, arguments):
    golden(f"graph-{name}.txt", known("report", *arguments.split(), env=UTC_ENVIRONMENT))


def test_a_tree_is_drawn_in_ascii_where_the_terminal_has_no_more(known):
    text = known("report", "--tree", env=os.environ | {"PYTHONIOENCODING": "ascii"})

    assert "|  `- page_fault" in text


def test_json_and_csv_hold_what_python_gets(known):
    profile = opctl.load(known.session_dir)

    assert costs(profile) == KNOWN_COSTS
    assert costs(profile, "image")["/opt/app"] == (43, 100)
    for arguments, report in (
        (["-l"], profile.report("image,symbol")),
        (["--tree"], profile.tree()),
        (["--tree", "bottom-up"], profile.tree(bottom_up=True)),
        (["--calls", "walk"], profile.calls("walk")),
    ):
        assert known.json("report", *arguments) == report
        assert report["stacks"] == [
            {"event": "cpu-clock", "samples": 100, "truncated": 6, "truncated_percent": 6.0}
        ]
        table = csv.DictReader(io.StringIO(known("report", "--csv", *arguments)))
        written = [row for row in table if row.get("relation", "self") == "self"]
        for key in report["rows"][0].keys() & {"symbol", "depth", "samples", "inclusive_samples"}:
            assert [row[key] for row in written] == [str(row[key]) for row in report["rows"]]


def test_order_and_the_flat_form(known):
    def symbols(*arguments):
        return [row["symbol"] for row in known.json("report", "-l", *arguments)["rows"]]

    assert symbols()[:2] == ["exp", "walk"]
    assert symbols("--sort", "inclusive") == symbols("--inclusive")
    assert symbols("--inclusive")[:3] == ["main", "start", "exp"]
    assert set(symbols("--flat")) == KNOWN_COSTS.keys() - {"start", "visit"}


NAMES = ["main", "solve", "walk", "exp"]
STACKS = st.lists(st.sampled_from(NAMES), min_size=1, max_size=6).map(tuple)


@settings(max_examples=30)
@given(st.dictionaries(STACKS, st.integers(1, 50), min_size=1, max_size=8))
def test_every_view_agrees_with_counting_the_stacks_one_by_one(counted):
    own, inclusive, pairs, down, up, under = (Counter() for _ in range(6))
    for stack, samples in counted.items():
        own[stack[-1]] += samples
        inclusive.update(dict.fromkeys(stack, samples))
        pairs.update(dict.fromkeys(pairwise(stack), samples))
        for length in range(1, len(stack) + 1):
            down[" ".join(stack[:length])] += samples
            up[" ".join(stack[::-1][:length])] += samples
            if "walk" in stack[:length]:
                under[" ".join(stack[stack.index("walk") : length])] += samples
    with tempfile.TemporaryDirectory() as folder:
        with writing(folder) as store:
            store.begin()
            store.flush(named_stacks(places(store), counted))
        profile = opctl.load(folder)

        assert costs(profile) == {name: (own[name], inclusive[name]) for name in inclusive}
        assert paths(profile.tree(keep_recursion=True)) == down
        assert paths(profile.tree(keep_recursion=True, bottom_up=True), "samples") == up
        assert paths(profile.tree(keep_recursion=True, symbol="walk")) == under
        for row in profile.calls("*")["rows"]:
            name = row["symbol"]
            assert (row["samples"], row["inclusive_samples"]) == (own[name], inclusive[name])
            assert calls(row, "callers") == {a: n for (a, b), n in pairs.items() if b == name}
            assert calls(row, "callees") == {b: n for (a, b), n in pairs.items() if a == name}


def test_one_name_in_two_images_counts_once_where_they_are_one_row(tmp_path):
    with writing(tmp_path) as store:
        outer = places(store, {"/a/libx.so.1": ["run"]})["run"]
        inner = places(store, {"/b/libx.so.2": ["run"]}, build=2)["run"]
        store.begin()
        store.flush(named_stacks({"outer": outer, "inner": inner}, {"outer inner": 5}))
    profile = opctl.load(tmp_path)

    assert costs(profile) == {"run": (5, 5)}
    assert len(costs(profile, "image,symbol")) == 2
    (row,) = compare(("a", profile), ("b", profile), "image", inclusive=True)["rows"]
    assert (row["image"], row["new_samples"]) == ("libx.so", 5)


def test_other_dimensions_and_events_divide_the_stacks(tmp_path):
    with writing(tmp_path) as store:
        at = places(store)
        store.begin("cpu-clock", "faults")
        store.flush(
            named_stacks(at, {"main solve exp": 6, "main": 1}, thread=1)
            | named_stacks(at, {"solve": 3}, thread=2, start=NOON + MINUTE)
            | counts(at["exp"][0], {at["exp"][1]: 4}, event="faults", thread=1)
        )
    clock = opctl.load(tmp_path, event="cpu-clock")

    assert costs(clock, "thread,symbol") == {
        (1, "main"): (1, 7),
        (1, "solve"): (0, 6),
        (1, "exp"): (6, 6),
        (2, "solve"): (3, 3),
    }
    over_time = costs(clock, "time", symbol="solve", inclusive=True)
    assert list(over_time.values()) == [(0, 6), (3, 3)]
    rows = opctl.load(tmp_path).tree("thread")["rows"]
    roots = [
        (r["event"], r["thread"], r["symbol"], r["inclusive_percent"])
        for r in rows
        if not r["depth"]
    ]
    assert roots == [
        ("cpu-clock", 1, "main", 70),
        ("cpu-clock", 2, "solve", 30),
        ("faults", 1, "exp", 100),
    ]
    assert "faults inclusive" in Opctl(tmp_path)("report")
    assert "event faults, thread 1:" in Opctl(tmp_path)("report", "--tree", "--by", "thread")


def test_what_a_tree_hides_is_accounted_for(known):
    profile = opctl.load(known.session_dir)
    report = profile.tree(exclude_symbol="visit", threshold=5, limit=2)
    hidden = {option: part["samples"] for option, (part,) in report["hidden"].items()}

    assert hidden == {"symbol": 25, "threshold": 3 + 2, "limit": 9}
    assert sum(paths(report, "samples").values()) + sum(hidden.values()) == 100
    assert paths(profile.tree(symbol="visit", bottom_up=True, depth=2), "samples") == {
        "visit": 25,
        "visit walk": 25,
    }


@pytest.mark.parametrize(
    ("arguments", "functions", "threshold"),
    [("--tree", 0, 2), ("--tree -t 0.5", 80, None)],
)
def test_a_long_tree_gets_a_higher_threshold_unless_one_is_given(
    tmp_path, arguments, functions, threshold
):
    names = [f"small{number}" for number in range(80)]
    with writing(tmp_path) as store:
        at = places(store, {"/opt/app": ["main", "solve", "exp", *names]})
        store.begin()
        store.flush(named_stacks(at, {"main": 20} | {f"main {n} solve exp": 1 for n in names}))

    text = Opctl(tmp_path)("report", *arguments.split())

    assert text.count("small") == functions
    assert ("The threshold is 2%" in text) == bool(threshold)


def test_inlined_functions_have_frames_of_their_own(tmp_path):
    program = compile_c(tmp_path / "app", "inlined.c")
    with writing(tmp_path / "store") as store:
        store.begin()
        store.flush(named_stacks(places_in(store, program), {"main in_header in_rare": 4}))
    profile = opctl.load(tmp_path / "store")

    rows = profile.tree("line")["rows"]
    assert [(row["symbol"], row["is_inlined"], row["line"]) for row in rows[1:4]] == [
        ("outer", False, line_of("OUTER")),
        ("middle", True, line_of("MIDDLE")),
        ("innermost", True, line_of("HEADER")),
    ]
    assert list(paths(profile.tree(inline=False)))[-1] == "main outer rare"
    assert costs(profile).keys() == {"main", "outer", "rare"}
    assert costs(profile, "symbol,inlined")["outer", "middle"] == (0, 4)
    assert costs(profile, "line")[line_of("MIDDLE")] == (0, 4)
    for by in ("line", "address", "image,symbol,inlined,line,address"):
        assert max(costs(profile, by).values()) == (4, 4)
    (middle,) = profile.calls("middle")["rows"]
    assert (calls(middle, "callers"), calls(middle, "callees")) == ({"outer": 4}, {"innermost": 4})


def test_recursion_through_inlined_frames_is_shown_once(tmp_path):
    program = compile_c(tmp_path / "app", "inlined.c")
    counted = {"main" + " in_header" * depth + " in_rare": depth for depth in (1, 2, 5)}
    with writing(tmp_path / "store") as store:
        store.begin()
        store.flush(named_stacks(places_in(store, program), counted))
    profile = opctl.load(tmp_path / "store")

    assert [
        (r["symbol"], r["inclusive_samples"], r["is_recursive"]) for r in profile.tree()["rows"]
    ] == [
        ("main", 8, False),
        ("outer", 8, True),
        ("middle", 8, False),
        ("innermost", 8, False),
        ("rare", 8, False),
    ]
    assert len(profile.tree(keep_recursion=True)["rows"]) == 1 + 5 * 3 + 3


def test_imported_arcs_give_calls_but_no_inclusive_cost(tmp_path):
    with writing(tmp_path) as store:
        at = places(store)
        store.begin()
        flat = counts(at["solve"][0], {at["solve"][1]: 8})
        store.flush(joined(flat, named_stacks(at, {"main solve": 5}, ARC, period=1000)))
    cli = Opctl(tmp_path)

    (row,) = cli.json("report", "--calls", "main")["rows"]
    assert (row["samples"], row["inclusive_samples"]) == (0, None)
    assert calls(row, "callees") == {"solve": 5}
    assert "inclusive" not in cli("report", "-l") + cli("report", "--calls", "solve")
    assert_refused(cli.attempt("report", "--tree"), 1, "imported", "--calls")


@pytest.mark.parametrize(
    "command",
    [
        "report --tree",
        "report --calls main",
        "report --inclusive",
        "report --sort inclusive",
        "report --through /opt/app",
        "diff current current --inclusive",
    ],
)
def test_without_stacks_the_error_names_the_option_that_records_them(tmp_path, command):
    with writing(tmp_path) as store:
        store.begin()
        store.flush(counts("/opt/app", {1: 1}))

    assert_refused(Opctl(tmp_path).attempt(*command.split()), 1, "--callgraph")


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        ("--calls sovle", 1, "did you mean solve"),
        ("--tree --by pid", 1, "--separate"),
        ("--depth 2", 2, "--tree"),
        ("--tree --sort symbol", 2, "a table"),
        ("--calls main --by line", 2, "--tree"),
        ("--flat --sort inclusive", 2, "--flat"),
    ],
)
def test_bad_requests(known, arguments, status, phrase):
    assert_refused(known.attempt("report", *arguments.split()), status, phrase)


@pytest.mark.parametrize("view", ["--tree", "--calls=main", "--inclusive"])
def test_an_empty_selection_is_no_error(known, view):
    assert "--through" in known("report", view, "--image", "libc.so.6")


def test_selected_samples_keep_their_whole_stacks(known):
    def selected(**selection):
        return costs(opctl.load(known.session_dir, **selection))

    assert selected(image="/opt/app") == KNOWN_COSTS
    in_library = selected(image="libm.so.6")
    assert (in_library["exp"], in_library["solve"]) == ((54, 54), (0, 34))
    assert selected(through="libm.so.6") == in_library
    assert selected(through="libc.so.6") == KNOWN_COSTS | {
        "solve": (10, 43),
        "parse": (9, 9),
        "exp": (50, 50),
    }


def test_diff_finds_the_caller_that_a_flat_one_cannot(tmp_path):
    before = {stack: 100 * samples for stack, samples in WHOLE_STACKS.items()}
    after = before | {"start main solve exp": 1000, "start main walk visit walk visit exp": 4000}
    write_known(tmp_path / "old", before)
    write_known(tmp_path / "new", after, build=11)
    line = "diff", tmp_path / "old", tmp_path / "new"

    def marked(*options):
        rows = Opctl(tmp_path).json(*line, "--significant", *options)["rows"]
        return {row["symbol"]: row["new_samples"] - row["old_samples"] for row in rows}

    assert marked() == {}
    assert marked("--inclusive") == {"solve": -2000, "walk": 2000, "visit": 2000}
    write_known(tmp_path / "few")
    result = Opctl(tmp_path).attempt("diff", tmp_path / "old", tmp_path / "few", "--inclusive")
    assert "0.1% of the old stacks of cpu-clock are truncated and 6.0% of the new" in result.stderr


def test_an_archive_names_the_images_that_only_call(tmp_path):
    program = compile_c(tmp_path / "app", "inlined.c")
    with writing(tmp_path / "store") as store:
        at = places(store) | {"caller": places_in(store, program)["in_header"]}
        store.begin()
        store.flush(named_stacks(at, {"start caller exp": 4, "start parse exp": 1}))
    debug_file = split(program, tmp_path / "elsewhere" / "app.debug")
    archive = tmp_path / "run.tar.zst"
    Opctl(tmp_path / "store")("archive", "-o", archive, "--through", program, "--no-binaries")
    program.unlink()

    bare = opctl.load(archive=archive)
    assert list(paths(bare.tree()).items())[-1] == ("start outer exp", 4)
    assert {image.path for image in bare.coverage.images} == {
        "/lib/libc.so.6",
        str(program),
        "/lib/libm.so.6",
    }
    with_lines = opctl.load(archive=archive, debug_file=debug_file)
    assert list(paths(with_lines.tree()))[-1] == "start outer middle innermost exp"


def test_verify_misses_the_kept_symbols_of_an_image_that_only_calls(known):
    images = opctl.load(known.session_dir).coverage.images
    (libc,) = (image for image in images if "libc" in image.path)
    (known.session_dir / "images" / f"{libc.symbols}.zst").unlink()

    result = known.attempt("verify")
    assert result.returncode == 1
    assert libc.symbols in result.stdout + result.stderr


def test_text_follows_a_function_with_its_callees_over_time(known):
    text = known("report", "--by", "time", "--symbol", "solve", "--inclusive")

    titles, row = text.split("\n\n")[1].splitlines()
    assert titles.split() == ["self", "%", "inclusive", "%", "time"]
    assert row.split()[:4] == ["10", "10.00", "47", "47.00"]


def test_hidden_rows_that_only_call_are_not_told_as_0_samples(known):
    assert "--limit hid 2 rows with no self cost." in known("report", "--by", "symbol", "-n", 6)
