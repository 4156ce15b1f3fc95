"""Recorded OpenMP programs: the work of all threads lies under the function that holds it."""

import json
import os
import re
from collections import defaultdict

import pytest

import opctl
from tests.support.checks import assert_share
from tests.support.command import OPCTL
from tests.support.programs import compile_c, run
from tests.support.readers import folded_stacks, pprof_top

pytestmark = pytest.mark.needs_perf

HOLDERS = "plain", "last", "jumping", "inlined", "nested", "tasks", "in_library"
SHOWN = {*HOLDERS, "main", "first", "second", "shared", "[unknown callers]", "[truncated]"}
EXPECTED = {f"work_{name}": {("main", name)} for name in HOLDERS} | {
    "work_shared": {
        ("main", "first", "shared"),
        ("main", "second", "shared"),
        ("[unknown callers]", "shared"),
    }
}


def record(cli, scratch, build, *, is_stripped=False):
    compiler = "clang" if build == "clang" else "gcc"
    flags = ["-O2", "-fopenmp"]
    if build == "gcc-on-libomp":
        folder = run("clang", "-print-resource-dir").partition("/clang/")[0]
        flags += [f"{folder}/libomp.so", f"-Wl,-rpath,{folder}"]
    shared = "-DLIBRARY", "-shared", "-fPIC"
    library = compile_c(scratch / "bin/libin.so", "regions.c", *shared, *flags, compiler=compiler)
    program = compile_c(scratch / "bin/regions", "regions.c", library, *flags, compiler=compiler)
    if is_stripped:
        run("strip", program, library)
    options = "--event", "cpu-clock", "--callgraph", "dwarf", "--separate", "thread"
    cli("record", *options, "--", program, env=os.environ | {"OMP_WAIT_POLICY": "passive"})


def stacks_of(cli, *options):
    return folded_stacks(cli("export", "--format", "folded", "-o", "-", *options))


def callers_of_work(cli, *options):
    found = defaultdict(set)
    for stack in stacks_of(cli, *options):
        if stack[-1] in EXPECTED:
            found[stack[-1]].add(tuple(name for name in stack if name in SHOWN))
    return found


@pytest.mark.parametrize("build", ["gcc", "clang", "gcc-on-libomp"])
def test_work_of_each_shape_of_region_is_under_its_holder(cli, scratch, build):
    record(cli, scratch, build)

    assert callers_of_work(cli) == EXPECTED


@pytest.mark.parametrize("build", ["gcc", "clang"])
def test_stripped_program_needs_no_names(cli, scratch, build):
    record(cli, scratch, build, is_stripped=True)
    stacks = stacks_of(cli)

    working = [one for one in stacks if re.fullmatch(r"regions\+0x\w+|work_in_library", one[-1])]
    roots = {re.sub(r"\+.*", "", stack[0]) for stack in working}
    assert roots == {"regions", "[unknown callers]"}
    assert {"in_library" in one for one in working if one[-1] == "work_in_library"} == {True}


def test_every_view_agrees_also_for_one_worker(cli, scratch):
    record(cli, scratch, "gcc")
    rows = opctl.load(cli.session_dir).rows("thread,symbol")
    threads = {row["thread"] for row in rows if row["symbol"] == "work_plain"}
    (primary,) = {r["thread"] for r in rows if r["symbol"] == "first"}
    worker = min(threads - {primary})

    for options in ([], ["--thread", worker]):
        stacks = stacks_of(cli, *options)
        expected = sum(samples for stack, samples in stacks.items() if "plain" in stack)
        assert expected >= sum(n for stack, n in stacks.items() if "work_plain" in stack) > 0
        table = cli.json("report", "-l", *options)["rows"]
        assert [r["inclusive_samples"] for r in table if r["symbol"] == "plain"] == [expected]
        rows = cli.json("report", "--calls", "plain", *options)["rows"]
        (calls,) = (row for row in rows if row["symbol"] == "plain")
        assert [(one["symbol"], one["samples"]) for one in calls["callers"]] == [("main", expected)]
        cli("export", "-o", scratch / "run.pb.gz", *options)
        assert pprof_top(scratch / "run.pb.gz")["plain"][1] == expected
        functions = cli.json("annotate", "main", *options)["functions"]
        (main,) = (one for one in functions if one["symbol"] == "main")
        assert main["inclusive_samples"] == sum(n for stack, n in stacks.items() if "main" in stack)
        both = cli.session_dir, cli.session_dir
        compared = json.loads(run(OPCTL, "diff", "--inclusive", "--json", *options, *both))
        assert {"main", "plain"} <= {row["symbol"] for row in compared["rows"]}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_function_that_ends_two_regions_is_charged_to_neither_on_workers(cli, scratch, compiler):
    program = compile_c(scratch / "tails", "region_tails.c", "-O2", "-fopenmp", compiler=compiler)
    options = "--event", "cpu-clock", "--separate", "thread"
    cli("record", *options, "--", program, env=os.environ | {"OMP_WAIT_POLICY": "passive"})

    at_work = {stack: n for stack, n in stacks_of(cli).items() if stack[-1] == "work"}
    under_first = sum(n for stack, n in at_work.items() if "first" in stack)
    if any("[unknown callers]" in stack for stack in at_work):
        assert_share(under_first, sum(at_work.values()), 1 / 5)
        assert "outer callers are not known" in "".join(cli.json("report", "-l")["warnings"])
    else:  # The compiler made no tail calls.
        assert_share(under_first, sum(at_work.values()), 2 / 5)
