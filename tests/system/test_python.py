"""Python's frames in real interpreters. `make test-pythons` runs these on every one."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.support import pythons
from tests.support.checks import assert_share
from tests.support.programs import compile_c
from tests.support.pythons import EXPECTED, KINDS_SCRIPT, assert_kinds_seen, folded

pytestmark = pytest.mark.needs_perf

DECK = """
import solver
def iterate():
    solver.step(0.3)
    for number in range(5000000):
        number *= number
iterate()
"""


@pytest.fixture(scope="module")
def library(public):
    return pythons.compile_library(public)


@pytest.fixture
def record(cli, library, cpython):
    def run(seconds, *kinds):
        command = cpython.path, KINDS_SCRIPT, library, seconds, *kinds
        return cli("record", "--event", "cpu-clock", "--", *command)

    return run


def line_with(text):
    return next(n for n, line in enumerate(KINDS_SCRIPT.read_text().split("\n"), 1) if text in line)


def test_each_kind_of_stack_has_its_frames_in_their_true_order(cli, record):
    record(0.15, *EXPECTED)

    stacks = folded(cli)

    assert_kinds_seen(stacks, EXPECTED)
    assert not [stack for stack in stacks if "<module>" in stack and "_PyEval_" in stack]
    assert cli.stored("app").most_common(1)[0][0] == str(KINDS_SCRIPT)
    assert not [app for app in cli.stored("app,symbol") if "python3" in app[0] and app[1] == "spin"]


def test_native_view_has_the_interpreter_and_the_same_samples(cli, record, cpython):
    record(0.2, "method")

    shown, native = folded(cli), folded(cli, "--native")

    assert shown.total() == native.total()
    assert not [stack for stack in native if "relax" in stack]
    assert "_PyEval_EvalFrameDefault" in native.most_common(1)[0][0]
    assert set(cli.stored("app", native=True)) == {os.path.realpath(cpython.path)}
    for selection in ({"image": cpython.path}, {"app": cpython.path}, {"app": "python_kinds.py"}):
        assert cli.stored("symbol", **selection)["Grid.relax"] > 100


def test_functions_and_lines_have_their_shares(cli, record):
    spent = json.loads(record(1, "shares"))

    rows = cli.json("report", "--by", "symbol,line", "--inclusive")["rows"]

    found = Counter({(row["symbol"], row["line"]): row["inclusive_samples"] for row in rows})
    samples = {
        "light": found["via_shares", f"{KINDS_SCRIPT}:{line_with('        light()')}"],
        "first": found["heavy", f"{KINDS_SCRIPT}:{line_with('# first line')}"],
        "second": found["heavy", f"{KINDS_SCRIPT}:{line_with('# second line')}"],
    }
    for name, seconds in spent.items():
        assert_share(samples[name], sum(samples.values()), seconds / sum(spent.values()))


def test_code_at_an_address_that_is_used_again_never_gets_the_old_name_or_line(cli, record):
    record(1, "reuse")

    rows = cli.json("report", "--tree", "--by", "line", "--threshold", 0, "--no-inline")["rows"]
    stacks = folded(cli)

    callers = Counter()
    for stack, samples in stacks.items():
        if match := re.search(r";via_reuse;([^;]+);.*;crunch_(\w+)", stack):
            callers[re.sub(r"_+\d+", "", match[1]), match[2]] += samples
    assert callers.keys() <= {(a, b) for b in ("even", "odd") for a in (b, "[unknown]")}
    assert callers["even", "even"] + callers["odd", "odd"] > 0.95 * callers.total() > 0
    calling = {str(row["line"]) for row in rows if row["inclusive_samples"] > row["samples"]}
    assert {line for line in calling if line.startswith(("<even", "<odd"))} >= {
        "<even>:2",
        "<odd_>:3",
    }
    assert calling.isdisjoint({"<even>:3", "<odd_>:2"})


def test_stack_that_is_too_deep_keeps_its_inner_frames_under_an_unknown_one(cli, record):
    record(0.2, "depth")

    stack = folded(cli).most_common(1)[0][0]

    inner = stack.replace("[unknown]+0x0", "gap").partition("[unknown];")[2].split(";")
    assert [name for name in inner if name not in ("recurse", "gap")] == ["spin"], stack
    assert 200 < inner.count("recurse") <= 256


def test_embedded_interpreter_has_its_frames_among_the_programs_own(cli, scratch, cpython):
    library = Path(cpython.library).with_name(f"libpython3.{cpython.minor}{cpython.flags}.so")
    if not library.exists():  # conda-forge packs it apart from 3.15.
        cpython = next(one for one in pythons.installed() if one.path == pythons.SYSTEM_PYTHON)
        library = Path(cpython.library)
    flags = "-DEMBEDS", f"-I{cpython.headers}", library, f"-Wl,-rpath,{library.parent}"
    assert_embedded(cli, scratch, flags, Path(cpython.path).parents[1])


def test_interpreter_that_is_linked_into_a_solver_leaves_the_solver_its_functions(cli, scratch):
    system = next(one for one in pythons.installed() if one.path == pythons.SYSTEM_PYTHON)
    archive = Path(system.library).with_suffix(".a")
    flags = "-DEMBEDS", f"-I{system.headers}", "-no-pie", archive, "-lm", "-lz", "-lexpat"
    assert_embedded(cli, scratch, flags, "/usr")


def assert_embedded(cli, scratch, flags, home):
    solver = compile_c(scratch / "solver", "python_native.c", *flags)
    (deck := scratch / "deck.py").write_text(DECK)

    cli("record", "--", solver, deck, env=os.environ | {"PYTHONHOME": str(home)})

    stacks, own = folded(cli), cli.stored("symbol")
    expected = r".*;main;run_deck;<module>;iterate;solver_step;work;(burn_for;)?crunch"
    assert sum(n for stack, n in stacks.items() if re.fullmatch(expected, stack)) > 300, stacks
    assert {name for name, _ in own.most_common(2)} == {"crunch", "iterate"}
    assert set(cli.stored("app")) == {str(solver)}


def test_files_whose_long_paths_differ_at_the_end_stay_apart(cli, cpython):
    program = """if True:
        for name in ["first"] * 60 + ["other"] * 60:
            path, names = f"/{'project/' * 60}{name}.py", {}
            exec(compile("def f():\\n for _ in range(300000): pass\\nf()", path, "exec"), names)
            names.clear()"""
    cli("record", "--event", "cpu-clock", "--", cpython.path, "-c", program)

    found = Counter({image[-8:]: samples for image, samples in cli.stored("image").items()})

    assert min(found["first.py"], found["other.py"]) > 0.5 * max(found.values())
