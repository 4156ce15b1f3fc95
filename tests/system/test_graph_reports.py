"""Recorded stacks, all the way to reports, archives and the tools that read exports."""

import shutil

import pytest

import opctl
from tests.support.checks import assert_share
from tests.support.programs import compile_c
from tests.support.readers import flamegraph, gprof_arcs, pprof_top

pytestmark = pytest.mark.needs_perf

SHARES = {"heavy": 3 / 8, "light": 1 / 8, "descend": 2 / 8, "relay": 2 / 8}
FRAME_POINTERS = {
    "dwarf": ["-fomit-frame-pointer"],
    # Without optimisation, even a leaf function sets up its frame.
    "fp": ["-O0", "-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer"],
}


@pytest.fixture
def record(cli, scratch):
    def record(mode):
        flags = FRAME_POINTERS[mode]
        shared = "-DLIBRARY", "-shared", "-fPIC"
        library = compile_c(scratch / "bin/librelay.so", "callers.c", *shared, *flags)
        program = compile_c(scratch / "bin/callers", "callers.c", library, *flags)
        cli("record", "--event", "cpu-clock", "--callgraph", mode, "--", program, 1)
        return program

    return record


def inclusive(profile):
    return {row["inlined"]: row["inclusive_samples"] for row in profile.rows("inlined")}


@pytest.mark.parametrize("mode", FRAME_POINTERS)
def test_inclusive_shares_are_those_of_the_program(cli, record, mode):
    record(mode)
    profile = opctl.load(cli.session_dir)
    costs = inclusive(profile)

    for function, share in SHARES.items():
        assert_share(costs[function], costs["burn"], share)
    (burn,) = profile.calls("burn")["rows"]
    callers = {call["symbol"] for call in burn["callers"] if call["percent"] > 5}
    assert callers == {"within_heavy", "light", "descend", "relay"}
    tree = cli("report", "--tree", "--symbol", "main")
    assert "within_heavy (inlined)" in tree
    assert tree.count("descend (recursive)") == 1


def test_exports_and_archives_have_the_numbers_of_the_report(cli, record, scratch):
    program = record("dwarf")
    profile = opctl.load(cli.session_dir)
    costs = inclusive(profile)
    for name in ("run.pb.gz", "run.folded", "gmon.out"):
        cli("export", "-o", scratch / name)

    top = pprof_top(scratch / "run.pb.gz")
    assert sum(flat for flat, _ in top.values()) == profile.total
    assert {name: top[name][1] for name in SHARES} == {name: costs[name] for name in SHARES}
    boxes = flamegraph(scratch / "run.folded")
    assert ("all", profile.total) in boxes
    assert sum(samples for name, samples in boxes if name == "relay") == costs["relay"]
    arcs = gprof_arcs(program, scratch / "gmon.out")
    assert_share(arcs["light", "burn"], arcs["light", "burn"] + arcs["heavy", "burn"], 1 / 4)

    cli("archive", "-o", scratch / "run", "--through", "librelay.so")
    shutil.rmtree(program.parent)
    archived = inclusive(opctl.load(archive=scratch / "run"))
    assert archived["relay"] == costs["relay"]
    assert "light" not in archived


def test_annotate_has_the_inclusive_costs_of_the_report_at_the_calls(cli, record):
    record("dwarf")
    profile = opctl.load(cli.session_dir)

    for name in ("main", "descend"):
        (function,) = cli.json("annotate", "--source", "--assembly", name)["functions"]
        rows = profile.rows("line", symbol=name)

        by_line = {
            f"{listing['file']}:{row['line']}": row["inclusive_samples"]
            for listing in function["source"]
            for row in listing["lines"]
            if row["inclusive_samples"]
        }
        heaviest = max(function["assembly"], key=lambda row: row["inclusive_samples"])
        assert function["inclusive_samples"] == inclusive(profile)[name]
        assert heaviest["text"].startswith(("call", "bl"))
        assert by_line == {row["line"]: row["inclusive_samples"] for row in rows}
