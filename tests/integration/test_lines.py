"""Lines and inlined functions, from every kind of DWARF, sound or not."""

import ctypes
import os
import random
import re
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from opanalysis.symbols.dwarf import connection, inflate
from opcore.errors import OpctlError
from tests.support.debugging import (
    SampledBinary,
    addr2line,
    frame_at,
    frames_in_header,
    functions_of,
    inlined_at,
    label,
    line_at,
    line_of,
    marked,
    move,
    overwrite_section,
)
from tests.support.programs import compile_c, run


class App(SampledBinary):
    def __init__(self, folder, *flags, compiler="gcc"):
        self.path = compile_c(folder / "app", "inlined.c", *flags, compiler=compiler)
        self.address = label(self.path, "in_header")
        super().__init__(folder / "store", self.path, [self.address])
        (self.offset,) = self.offsets

    def damage(self, section, change):
        """Overwrite a section and sample again, since the earlier samples are of another file."""
        overwrite_section(self.path, section, change)
        super().__init__(self.store, self.path, [self.address])


def libdw_processes():
    children = psutil.Process().children()
    # An earlier test may have left a zombie, which has no command line.
    lines = {child: child.as_dict(["cmdline"], ad_value=[])["cmdline"] for child in children}
    return {child for child in children if "opanalysis.symbols.dwarf.worker" in lines[child]}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf-5", "-no-pie", "-fuse-ld=lld"])
def test_hot_code_in_a_header(tmp_path, compiler, flags):
    app = App(tmp_path, flags, compiler=compiler)

    namer = app.namer()

    assert namer.frames(app.address) == frames_in_header()
    assert [[frame[:3] for frame in namer.frames(app.address)]] == addr2line(
        app.path, [app.address]
    )
    assert line_at(namer, app.offset) == line_of("HEADER")
    assert (inlined_at(namer, app.offset), namer.function_at(app.offset).name) == (
        "innermost",
        "outer",
    )
    assert namer.frames(label(app.path, "in_rare")) == [frame_at("rare", "RARE")]
    assert app.warnings == []


def test_code_without_dwarf_has_no_line_and_keeps_its_symbol(tmp_path):
    app = App(tmp_path)
    offset = app.offset + label(app.path, "_start") - app.address

    namer = app.namer()

    assert (line_at(namer, offset), inlined_at(namer, offset)) == ("??:0", "_start")
    assert line_at(namer, 1 << 40) == "??:0"


def test_units_of_gcc_and_clang_in_one_program(tmp_path):
    (tmp_path / "extra.c").write_text("int extra(int n) { return n + 1; }\n")
    extra = compile_c(tmp_path / "extra.o", tmp_path / "extra.c", "-c", compiler="gcc")
    app = App(tmp_path, extra, compiler="clang")

    namer = app.namer()

    assert namer.frames(app.address) == frames_in_header()
    source = str(tmp_path / "extra.c")
    assert namer.frames(label(app.path, "extra")) == [("extra", source, 1, source)]


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
@pytest.mark.parametrize("max_bytes_in_memory", [0, inflate.MAX_BYTES_IN_MEMORY])
def test_compressed_sections(tmp_path, monkeypatch, method, max_bytes_in_memory):
    monkeypatch.setattr(inflate, "MAX_BYTES_IN_MEMORY", max_bytes_in_memory)
    app = App(tmp_path)
    run("objcopy", f"--compress-debug-sections={method}", app.path)
    assert re.search(r"\.zdebug_|\.debug_.* C ", run("readelf", "-SW", app.path))

    assert app.namer().frames(app.address) == frames_in_header()
    assert app.warnings == []


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
def test_split_dwarf_gives_lines_always_and_inlined_functions_if_it_is_there(
    tmp_path, monkeypatch, compiler, version
):
    monkeypatch.chdir(tmp_path)
    app = App(tmp_path, version, "-gsplit-dwarf", compiler=compiler)
    assert app.namer().frames(app.address) == frames_in_header()

    for piece in tmp_path.glob("*.dwo"):
        piece.unlink()
    assert app.namer().frames(app.address) == [("outer", *marked("HEADER"), "")]
    assert "split DWARF was not found" in app.warnings[0]


def test_packed_split_dwarf_gives_inlined_functions_or_names_the_libdw_that_would(tmp_path):
    app = App(tmp_path, "-gdwarf-4", "-gsplit-dwarf")
    (piece,) = tmp_path.glob("*.dwo")
    run("dwp", "-o", f"{app.path}.dwp", piece)
    piece.unlink()

    frames = app.namer().frames(app.address)

    # This function came with the reading of .dwp files, in elfutils 0.191.
    if hasattr(ctypes.CDLL(connection.LIBRARY), "dwarf_cu_dwp_section_info"):
        assert frames == frames_in_header()
    else:
        assert frames == [("outer", *marked("HEADER"), "")]
        assert "libdw 0.191" in app.warnings[0]


def test_dwarf_that_dwz_moved_to_a_shared_file(tmp_path):
    app = App(tmp_path)
    twin, shared = shutil.copy(app.path, tmp_path / "twin"), tmp_path / "shared.debug"
    run("dwz", "-m", shared, app.path, twin)
    assert app.namer().frames(app.address) == frames_in_header()

    moved = move(shared, tmp_path / "elsewhere" / "shared.debug")
    shutil.copy(twin, shared)
    assert app.namer().frames(app.address) == [("outer", *marked("HEADER"), "")]
    assert f"needs {shared}" in app.warnings[0]

    assert app.namer(debug_file=moved).frames(app.address) == frames_in_header()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flag", ["-gdwarf-4", "-gdwarf-5", "-gz"])
def test_code_that_the_linker_discarded_lends_no_lines(tmp_path, compiler, flag):
    statements = "".join(f"sink = {number};\n" for number in range(2000))
    (tmp_path / "dead.h").write_text(f"volatile int sink;\nvoid dead(void) {{\n{statements}}}\n")
    flags = "-include", tmp_path / "dead.h", "-ffunction-sections", "-Wl,--gc-sections"
    app = App(tmp_path, flag, *flags, compiler=compiler)
    start, size = functions_of(app.path)["outer"]
    assert "dead" not in functions_of(app.path)

    namer = app.namer()

    assert namer.frames(app.address) == frames_in_header()
    files = {Path(namer.frames(address)[0].file).stem for address in range(start, start + size)}
    assert files == {"inlined"}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_other_units_are_not_read(tmp_path, compiler):
    (tmp_path / "extra.c").write_text("int extra(int n) { return n + 1; }\n")
    app = App(tmp_path, tmp_path / "extra.c", compiler=compiler)

    def ruin_all_but_the_first_unit(data):
        end = 4 + int.from_bytes(data[:4], sys.byteorder)
        return data[:end] + b"\xff" * (len(data) - end)

    app.damage(".debug_line", ruin_all_but_the_first_unit)
    namer = app.namer()

    assert namer.frames(app.address) == frames_in_header()
    assert app.warnings == []
    assert namer.frames(label(app.path, "extra")) == []
    assert "is damaged" in app.warnings[0]


@pytest.mark.parametrize("section", [".debug_info", ".debug_abbrev", ".debug_line"])
def test_ruined_dwarf_costs_lines_with_one_warning(tmp_path, section):
    app = App(tmp_path)
    app.damage(section, lambda data: b"\xff" * len(data))

    namer = app.namer()

    assert [line_at(namer, app.offset), line_at(namer, app.offset + 1)] == ["??:0", "??:0"]
    assert inlined_at(namer, app.offset) == "outer"
    assert len(app.warnings) == 1
    assert f"the DWARF in {app.path}" in app.warnings[0]


def test_random_damage_never_costs_the_symbol(tmp_path):
    app = App(tmp_path)
    sound, choices = app.path.read_bytes(), random.Random(1)

    def flip_some(data):
        return bytes(choices.randrange(256) if choices.random() < 0.02 else byte for byte in data)

    for section in [".debug_info", ".debug_abbrev", ".debug_line", ".debug_aranges"] * 5:
        app.path.write_bytes(sound)
        app.damage(section, flip_some)
        namer = app.namer()
        assert [frame.function for frame in namer.frames(app.address)[-1:]] in ([], ["outer"])
        assert re.fullmatch(r"(?s).+:-?\d+", line_at(namer, app.offset))


def test_a_crash_in_libdw_costs_one_image_its_lines(tmp_path):
    first, second = App(tmp_path / "first"), App(tmp_path / "second", "-DSEED=2")
    others, namer = libdw_processes(), first.namer()
    assert line_at(namer, first.offset) == line_of("HEADER")
    (worker,) = libdw_processes() - others

    worker.send_signal(signal.SIGSEGV)

    assert inlined_at(namer, first.offset) == "outer"
    assert "Segmentation fault" in first.warnings[0]
    survivor = first.symbolizer.namer_for(second.store, second.image)
    assert survivor.frames(second.address) == frames_in_header()
    assert len(first.warnings) == 1


def test_libdw_is_not_waited_for_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 1)
    app = App(tmp_path, "-gsplit-dwarf")
    (piece,) = tmp_path.glob("*.dwo")
    piece.unlink()
    os.mkfifo(piece)

    assert inlined_at(app.namer(), app.offset) == "outer"
    assert "no answer within 1 s" in app.warnings[0]


def test_without_libdw_only_lines_fail(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "LIBRARY", str(tmp_path / "libdw.so.1"))
    app = App(tmp_path)
    namer = app.namer()

    with pytest.raises(OpctlError, match="need libdw") as caught:
        line_at(namer, app.offset)

    assert "libdw1" in caught.value.hint
    assert namer.function_at(app.offset).name == "outer"
