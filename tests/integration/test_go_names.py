"""A stripped Go program has the functions that nm finds in it before it is stripped."""

import re

import pytest

from tests.support.binaries import table_of, without_section_headers
from tests.support.golang import go_build
from tests.support.programs import WORKLOADS, run

WITH_C = """package main
// int triple(int x) { return 3 * x; }
import "C"
//go:noinline
func heavy() int { return int(C.triple(2)) }
func main() { println(heavy()) }
"""
BUILDS = {
    "plain": [],
    "pie": ["-buildmode=pie"],
    "cgo": [],
    "cgo-pie": ["-buildmode=pie"],
    # This linker gives pointers in relocations alone.
    "cgo-pie-lld": ["-buildmode=pie", "-ldflags=-extldflags=-fuse-ld=lld"],
    "cgo-library": ["-buildmode=c-shared"],
}


@pytest.mark.parametrize("build", [*BUILDS, "without-sections"])
def test_stripped_program_keeps_its_functions(tmp_path, build):
    source = WORKLOADS / "goroutines.go"
    if build.startswith("cgo"):
        source = tmp_path / "main.go"
        source.write_text(WITH_C)
    program = go_build(tmp_path / "program", *BUILDS.get(build, []), source)
    listed = re.findall(r"(?m)^(\w+) (\w+) [tT] (.*?)(?:\.abi0)?$", run("nm", "-S", program))
    expected = {
        (int(start, 16), int(start, 16) + int(size, 16), name)
        for start, size, name in listed
        if re.fullmatch(r"(main|runtime)\.[\w.()*]+", name) and not name.endswith("text")
    }
    run("strip", program)
    table = table_of(without_section_headers(program) if build == "without-sections" else program)

    assert "main.heavy" in {name for _, _, name in expected}
    assert {table.find(start) for start, _, _ in expected} == expected
