"""Builds tests/workloads/frames.c, and knows which stacks it can have."""

import re
from collections import Counter

from tests.support.programs import compile_c

KINDS = ("leaf", "plt", "vdso", "signal", "alloca", "realigned", "kernel", "recursion", "thread")
NO_FRAME_POINTERS = ("-fomit-frame-pointer",)
FRAME_POINTERS = ("-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer")

_MAIN = r"_start;(.*;)?main;repeat"
# Each must be seen, whole. Between the program's own frames, the names are the C library's affair.
EXPECTED = {
    "leaf": rf"{_MAIN};via_leaf;leaf",
    "plt": rf"{_MAIN};via_plt;labs@plt",
    "vdso": rf"{_MAIN};via_vdso;[^;]*clock_gettime;.*",
    "signal": rf"{_MAIN};via_signal;interrupted;[^;]+;handler;leaf",
    "alloca": rf"{_MAIN};via_alloca;leaf",
    "realigned": rf"{_MAIN};via_realigned;leaf",
    "kernel": rf"{_MAIN};via_kernel;[^;]*read;.*;(vfs_read|ksys_read);.*",
    "recursion": rf"{_MAIN};via_recursion(;recurse){{21}};leaf",
    "thread": r"[^;]+;[^;]+;worker;never_returns;repeat;via_leaf;leaf",
    # These three are beyond the kernel's own copy of the stack.
    "large_frame": rf"{_MAIN};via_large_frame;leaf",
    "huge_frame": rf"{_MAIN};via_huge_frame;leaf",
    "alternate_stack": rf"{_MAIN};via_alternate_stack;.*;handler;leaf",
}
_CALLERS = {
    "repeat": {"main", "never_returns"},
    "never_returns": {"worker"},
    "interrupted": {"via_signal"},
    "recurse": {"recurse", "via_recursion"},
    "leaf": {
        *("via_leaf", "via_alloca", "via_realigned", "via_large_frame", "via_huge_frame"),
        *("handler", "recurse"),
    },
}


def compile_frames(output, *flags, compiler="cc"):
    plain = "-O2", "-fno-optimize-sibling-calls", "-fno-builtin-labs", "-pthread"
    return compile_c(output, "frames.c", *plain, *flags, compiler=compiler)


def stacks_of(cli, *selection):
    """Return samples by stack, as folded text: outermost first, with semicolons between."""
    folded = cli("export", "--format", "folded", "--no-inline", "-o", "-", *selection)
    lines = (line.rpartition(" ") for line in folded.splitlines())
    return Counter({stack: int(count) for stack, _, count in lines})


def samples_like(stacks, pattern):
    return sum(count for stack, count in stacks.items() if re.fullmatch(pattern, stack))


def assert_none_invented(stacks):
    for stack in stacks:
        frames = stack.split(";")
        for caller, callee in zip(["", *frames], frames, strict=False):
            allowed = {"repeat"} if callee.startswith("via_") else _CALLERS.get(callee)
            assert allowed is None or caller in {*allowed, "[truncated]"}, stack


def assert_walked_in_kernel(cli, kinds):
    stacks = stacks_of(cli)
    assert [kind for kind in kinds if not samples_like(stacks, EXPECTED[kind])] == [], stacks
    assert cli.json("report")["accounting"]["stacks_without_copy"] > 0
    assert_none_invented(stacks)
