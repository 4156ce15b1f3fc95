"""Generated code for the tests: the workload that lists it, and jitdumps made by hand."""

import contextlib
import struct
from collections import Counter
from pathlib import Path

from tests.support.programs import compile_c

PID = 7


def compile_jit_map(output):
    return compile_c(output, "jit_map.c", "-fno-omit-frame-pointer")


@contextlib.contextmanager
def removing_maps(folder):
    """Remove the perf maps that jit_map has written with that working directory."""
    try:
        yield
    finally:
        listed = folder / "maps"
        for path in listed.read_text().split() if listed.exists() else ():
            Path(path).unlink(missing_ok=True)


def jit_names(cli):
    """Return the samples by the names of sampled generated code. Code with none is under None."""
    names = Counter()
    for name, samples in cli.stored("symbol", image="[anon]").items():
        names[None if name.startswith("[anon]") else name] += samples
    return +names  # Callers have rows too, with no samples of their own.


def folded(cli, *options):
    """Return the samples by stack, a tuple of names with the outermost first."""
    lines = (
        line.rsplit(" ", 1)
        for line in cli("export", "--format", "folded", "-o", "-", *options).splitlines()
    )
    return Counter({tuple(stack.split(";")): int(count) for stack, count in lines})


def callers_of_native(cli):
    """Return the samples of jit_map's native code by the frame that `main` called."""
    callers = Counter()
    for stack, count in folded(cli).items():
        if stack[-1] == "native":
            callers[stack[stack.index("main") + 1]] += count
    return callers


def jitdump(*records, pid=PID, flags=0, order="<"):
    """Return a file of records, each of which is its kind, time, layout, fields and tail."""
    data = struct.pack(f"{order}6I2Q", 0x4A695444, 1, 40, 62, 0, pid, 0, flags)
    for kind, time, layout, fields, tail in records:
        body = struct.pack(order + layout, *fields) + tail
        data += struct.pack(f"{order}IIQ", kind, 16 + len(body), time) + body
    return data


def load(time, address, name, *, index=0, size=16, pid=PID):
    return 0, time, "2I4Q", (pid, pid, address, address, size, index), name + b"\0" + b"\x90" * size


def move(time, old, new, *, index=0, size=16):
    return 1, time, "2I5Q", (PID, PID, new, old, new, size, index), b""
