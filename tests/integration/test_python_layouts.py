"""What opctl knows of each CPython, against its own headers, symbols and line tables."""

import io
import json
import os
import re
import struct
from bisect import bisect_right
from pathlib import Path

from opcollect.interpreter import code_objects
from opcollect.interpreter.binaries import find_interpreter
from opcollect.interpreter.layouts import Layout
from opcore.elf.file import ElfFile
from tests.support.programs import compile_c, run

# Prints each code object of a large module, with the line of each of its instructions.
_LINES = """
import argparse, dis, json, sys

def walk(code):
    yield code
    for constant in code.co_consts:
        if hasattr(constant, "co_code"):
            yield from walk(constant)

for code in walk(compile(open(argparse.__file__).read(), "a.py", "exec")):
    if sys.version_info >= (3, 10):
        table, starts = code.co_linetable, {at: line for at, _, line in code.co_lines()}
    else:
        table, starts = code.co_lnotab, dict(dis.findlinestarts(code))
    lines = [0]
    for at in range(0, len(code.co_code), 2):
        lines.append(starts.get(at, lines[-1]) or 0)
    print(json.dumps([code.co_firstlineno, table.hex(), lines[1:]]))
"""


def interpreter_of(cpython):
    """Return it with the file that holds it, which is the program or its library."""
    for path in (os.path.realpath(cpython.path), cpython.library):
        if found := find_interpreter(ElfFile(io.BytesIO(Path(path).read_bytes()))):
            return found, path
    raise AssertionError("it is in neither file")


def test_layout_is_that_of_the_headers(cpython, tmp_path):
    folders = f"-I{cpython.headers}", f"-I{cpython.headers}/internal"
    program = compile_c(tmp_path / "layout", "python_layout.c", "-w", *folders)

    printed = {name: int(value) for name, value in map(str.split, run(program).splitlines())}

    assert interpreter_of(cpython)[0].layout == Layout(**printed)


def test_parts_of_the_loop_are_those_that_symbols_name(cpython):
    found, path = interpreter_of(cpython)

    symbols = run("nm", "--print-size", "--defined-only", path) or run("nm", "-DS", path)

    sizes = re.findall(r"(?m)^\w+ (\w+) [tT] _PyEval_EvalFrameDefault(?:\.cold)?$", symbols)
    # A cold part of a few bytes only traps.
    named = {size for size in (int(digits, 16) for digits in sizes) if size > 16}
    assert named <= {size for _, size in found.loop}
    assert 1 <= len(named) <= len(found.loop) <= 2


def test_each_instruction_has_the_line_that_the_interpreter_gives_it(cpython):
    printed = list(map(json.loads, run(cpython.path, "-c", _LINES).splitlines()))

    assert len(printed) > 100
    for first_line, table, expected in printed:
        header = struct.pack("<iH3H2B2x", first_line, cpython.minor, 1, 1, len(table) // 2, 1, 1)
        code = code_objects.decode(header + b"fa" + bytes.fromhex(table))
        starts, lines = (memoryview(part).cast("I") for part in (code.starts, code.lines))
        assert [lines[bisect_right(starts, at) - 1] for at in range(len(expected))] == expected
