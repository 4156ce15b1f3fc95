"""Names and lines of large real binaries, against binutils and LLVM."""

import os
import random
import re
import sys
from collections import defaultdict
from pathlib import Path

import psutil
import pytest

from opanalysis.symbols.demangle import demangle
from tests.support.debugging import SampledBinary, addr2line, build_id, functions_of
from tests.support.programs import compile_c, run

ADDRESSES = 400


def mapped(pattern):
    paths = (mapping.path for mapping in psutil.Process().memory_maps())
    return next((path for path in paths if re.search(pattern, path)), None)


def with_its_dwarf(binary, package):
    build = build_id(binary) if binary else ""
    for path in filter(None, (f"/usr/lib/debug/.build-id/{build[:2]}/{build[2:]}.debug", binary)):
        if os.path.exists(path) and ".debug_info" in run("readelf", "-SW", path):
            return binary, path
    return pytest.skip(f"needs debug data that is not installed: {package}")


def libc(folder):
    return with_its_dwarf(mapped(r"/libc[.-]"), "libc6-dbg")


def cpython(folder):
    binary = mapped(r"/libpython3") or os.path.realpath(sys.executable)
    return with_its_dwarf(binary, "that of this Python")


def libstdcxx(folder):
    found = sorted(map(str, Path("/usr/lib").glob("*/debug/libstdc++.so.6.*[0-9]")))
    return with_its_dwarf(found[-1] if found else None, "libstdc++6-*-dbg")


def templates(folder):
    return (compile_c(folder / "patterns", "patterns.cpp", compiler="g++"),) * 2


# The debug build of libstdc++ is not optimised, so next to nothing is inlined in it.
@pytest.mark.parametrize(
    ("find", "min_inlined"), [(libc, 10), (cpython, 10), (libstdcxx, 0), (templates, 100)]
)
def test_names_and_lines_agree_with_addr2line(tmp_path, monkeypatch, find, min_inlined):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    binary, debug_file = find(tmp_path)
    aliases = defaultdict(set)
    for start, name in re.findall(r"(?m)^(\w+) \w ([^@\s]+)", run("nm", debug_file)):
        aliases[int(start, 16)].add(name)
    choices = random.Random(1)
    functions = choices.choices(sorted(set(functions_of(debug_file).values())), k=ADDRESSES)
    addresses = [start + choices.randrange(size) for start, size in functions]
    sampled = SampledBinary(tmp_path / "store", binary, addresses)
    others = set(psutil.Process().children())

    namer = sampled.namer()

    gnu = addr2line(debug_file, addresses)
    llvm = addr2line(debug_file, addresses, program="llvm-addr2line")
    plain = addr2line(debug_file, addresses, "--functions=short", program="llvm-addr2line")
    inlined = 0
    for index, address in enumerate(addresses):
        function = namer.function(sampled.offsets[index])
        assert function.name in aliases[functions[index][0]]
        frames = namer.frames(address)
        assert ([frame.line for frame in frames] or [0]) == [line for _, _, line in gnu[index]]
        # binutils 2.40 takes file 1 of DWARF 5 for file 0, so LLVM judges the files. Both repeat
        # the unit's folder where that is relative.
        for frame, (_, file, line) in zip(frames, llvm[index], strict=bool(frames)):
            assert not line or file == frame.file or file.endswith("/" + frame.file.lstrip("./"))
        for depth, frame in enumerate(frames[:-1]):
            raw, name = llvm[index][depth][0], plain[index][depth][0]
            assert frame.function == (name if demangle(raw) == raw else demangle(raw))
            inlined += 1
    assert inlined >= min_inlined
    assert sampled.warnings == []
    (worker,) = set(psutil.Process().children()) - others
    peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1]
    assert int(peak_kib) < 150 * 1024
