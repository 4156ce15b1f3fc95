"""Recorded stacks of a Go program, with its debug data and without."""

from collections import Counter

import pytest

from tests.support.checks import assert_share
from tests.support.golang import go_build
from tests.support.programs import WORKLOADS
from tests.support.readers import folded_stacks

pytestmark = pytest.mark.needs_perf


@pytest.mark.parametrize("flags", [[], ["-ldflags=-s -w"], ["-buildmode=pie", "-ldflags=-s -w"]])
def test_goroutines_are_whole_and_the_system_stack_is_truncated(cli, scratch, flags):
    program = go_build(scratch / "bin/goroutines", *flags, WORKLOADS / "goroutines.go")
    cli("record", "--event", "cpu-clock", "--callgraph", "dwarf", "--", program)
    stacks = folded_stacks(cli("export", "--format", "folded", "--no-inline", "-o", "-"))

    burning, switched = Counter(), set()
    for stack, samples in stacks.items():
        names = tuple(name.removesuffix(".abi0") for name in stack)
        if names[-1] == "main.burn":
            # Releases of Go differ in their name for the wrapper of a `go` statement.
            burning[tuple(name for name in names if not name.startswith("main.main."))] += samples
        if "runtime.systemstack" in names:
            switched.add(names[:2])
    on_main = "runtime.goexit", "runtime.main", "main.main", "main.heavy", "main.burn"
    on_other = "runtime.goexit", "main.worker", *["main.descend"] * 6, "main.burn"
    assert burning.keys() == {on_main, on_other}
    assert_share(burning[on_main], burning.total(), 3 / 4, at_least=200)
    assert switched == {("[truncated]", "runtime.systemstack")}
