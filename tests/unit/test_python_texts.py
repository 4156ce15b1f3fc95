"""Command lines, sources and code objects, as users type and save them."""

import argparse
import asyncio.base_events
import dataclasses
import inspect
import os
import struct
import typing

import pytest

from opcollect.drain.files import is_named_python
from opcollect.interpreter import code_objects
from opcollect.interpreter.command_line import INHERITED, full_path, name_of, script_in
from opcollect.interpreter.sources import qualified_names


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run.py --password secret", b"/home/run.py"),
        ("-u -X dev -Wignore ../a/./run.py", b"/a/run.py"),
        ("-W error /opt/tool -m x", b"/opt/tool"),
        ("--check-hash-based-pycs always -- -odd.py", b"/home/-odd.py"),
        ("-m pkg.train secret", b"pkg.train"),
        ("-Impkg.train", b"pkg.train"),
        ("-Bm pkg.train", b"pkg.train"),
        ("-m mpi4py run.py secret", b"/home/run.py"),
        ("-m mpi4py.futures -m pkg.train secret", b"pkg.train"),
        ("-m mpi4py -rc secret run.py", b"mpi4py"),
        ("-c secret run.py", INHERITED),
        ("-Xmode -csecret", INHERITED),
        ("- secret", None),
        ("-i", None),
        ("-m", None),
        ("", None),
    ],
)
def test_only_the_script_or_module_is_taken_from_a_command_line(line, expected):
    found = script_in([b"python3", *line.encode().split()], b"/home")

    assert (found and name_of(found).encode()) == expected


@pytest.mark.parametrize(
    ("file", "expected"),
    [("a/run.py", "/home/a/run.py"), ("run.py", "run.py"), ("/a/run.py", "/a/run.py")],
)
def test_relative_file_is_the_script_only_if_it_was_typed_so(file, expected):
    assert full_path(file, script_in([b"python3", b"./a/run.py"], b"/home")) == expected


def test_only_pythons_own_commands_have_such_a_command_line():
    own = ["python", "python3.13t", "platform-python3.6", "python3.11-dbg"]
    others = ["pythonsolver", "ipython", "python/app", "python3-tool", "python3.11-config"]

    assert [name for name in own + others if is_named_python(f"/opt/{name}".encode())] == own


def _nested(code):
    for constant in filter(inspect.iscode, code.co_consts):
        yield constant
        yield from _nested(constant)


@pytest.mark.parametrize("module", [argparse, asyncio.base_events, dataclasses, inspect, typing])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_qualified_names_are_those_that_the_compiler_gives(module, newline):
    source = inspect.getsource(module)
    named = [code for code in _nested(compile(source, "", "exec")) if code.co_name.isidentifier()]

    found = qualified_names(source.replace("\n", newline))

    assert found == {one.co_firstlineno: one.co_qualname for one in named if "." in one.co_qualname}


def definition(name, file, widths):
    return struct.pack("<iH3H2B2x", 7, 11, len(name), len(file), 0, *widths) + name + file


@pytest.mark.parametrize(
    ("text", "encoding", "width"),
    [("größe", "latin-1", 1), ("λ_\udcff", "utf-16-le", 2), ("f\U0001f600", "utf-32-le", 4)],
)
def test_names_of_each_width_come_out_as_text_that_can_be_stored(text, encoding, width):
    content = text.encode(encoding, "surrogatepass")

    code = code_objects.decode(definition(content, content, (width, width)))

    assert (code.name, code.file, code.first_line) == (text, text, 7)
    assert os.fsdecode(os.fsencode(code.name)) == text


def test_what_no_text_can_hold_is_replaced_and_a_wrong_width_is_refused():
    content = "a\0\ud800".encode("utf-16-le", "surrogatepass")

    assert code_objects.decode(definition(content, b"", (2, 1))).name == "a\ufffd\ufffd"
    assert code_objects.decode(definition(content, b"", (3, 1))) is None
    assert code_objects.decode(b"short") is None
