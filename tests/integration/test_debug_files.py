"""Where binaries and debug files are found, and that only the build that ran is ever taken."""

import gc
import os
import shutil
import sys
from pathlib import Path

import pytest
import zstandard

import opctl
from opanalysis.load.sources import open_archive
from opcore.errors import OpctlError
from opcore.vdso import own_vdso
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.debugging import (
    Sampled,
    SampledBinary,
    Stripped,
    build_id,
    frames_in_header,
    functions_of,
    label,
    line_of,
    move,
    offset_of,
    split,
    table_of,
)
from tests.support.programs import compile_c, run

NO_ID = "-Wl,--build-id=none"


@pytest.fixture
def app(tmp_path):
    return Stripped(tmp_path)


def other_debug_file(folder, *flags):
    other = compile_c(folder / "other" / "app", "inlined.c", "-DSEED=2", *flags)
    return split(other, folder / "other" / "app.debug")


def by_build_id(top, build):
    return top / ".build-id" / build[:2] / f"{build[2:]}.debug"


def test_a_debug_file_names_a_stripped_binary_that_is_gone(app):
    app.path.unlink()

    assert not app.is_named()
    assert "has no lines" in app.warnings[0]
    assert app.is_named(debug_file=app.debug_file)
    assert app.warnings == []
    assert app.files() == (None, str(app.debug_file), None)


@pytest.mark.parametrize("flags", [[], [NO_ID]], ids=["build-id", "crc"])
@pytest.mark.parametrize(
    ("place", "option"),
    [
        ("{bin}/app.debug", None),
        ("{bin}/.debug/app.debug", None),
        ("{top}{bin}/app.debug", "debug_dir"),
        ("{top}/app.debug", "debug_dir"),
        ("{top}/deep/down/any name", "image_path"),
        ("{top}{bin}/.debug/app.debug", "root"),
        ("{top}/usr/lib/debug{bin}/app.debug", "root"),
        ("{store}/files/some/where/renamed.o", None),
    ],
)
def test_a_debug_file_is_found_in_each_place(tmp_path, flags, place, option):
    app = Stripped(tmp_path, *flags, link=True)
    top = tmp_path / "top"
    path = move(app.debug_file, place.format(bin=app.path.parent, top=top, store=app.store))
    app.path.unlink()

    assert app.is_named(**{option: top} if option else {})
    assert f"{path}: taken for its DWARF" in app.search_log()
    assert app.warnings == []


@pytest.mark.parametrize(("option", "inside"), [("debug_dir", ""), ("root", "usr/lib/debug")])
def test_a_debug_file_is_found_by_build_id(app, tmp_path, option, inside):
    move(app.debug_file, by_build_id(tmp_path / "top" / inside, app.image.build))

    assert app.is_named(**{option: tmp_path / "top"})


def test_another_builds_file_is_passed_over_with_both_ids(app, tmp_path):
    wrong = move(other_debug_file(tmp_path), by_build_id(tmp_path / "top", app.image.build))

    assert not app.is_named(debug_dir=tmp_path / "top")
    for text in (app.warnings[0], app.search_log()):
        assert str(wrong) in text
        assert build_id(wrong) in text
        assert app.image.build in text

    move(app.debug_file, app.path.parent / "app.debug")
    assert app.is_named(debug_dir=tmp_path / "top")
    assert app.warnings == []


def test_without_a_build_id_only_the_crc_proves_a_debug_file(tmp_path):
    app = Stripped(tmp_path, NO_ID, link=True)
    wrong = other_debug_file(tmp_path, NO_ID)

    assert app.is_named(debug_file=app.debug_file)
    app.symbolizer.check_explicit_files({app.image: app.store})
    assert not app.is_named(debug_file=wrong)
    assert "its CRC is" in app.warnings[0]
    with pytest.raises(OpctlError, match="matches no image"):
        app.symbolizer.check_explicit_files({app.image: app.store})


def test_without_a_build_id_or_a_debuglink_nothing_is_taken_on_trust(tmp_path):
    app = Stripped(tmp_path, NO_ID)

    assert not app.is_named(debug_file=app.debug_file)
    assert "nothing can prove it" in app.warnings[0]


def test_an_explicit_file_of_another_build_is_refused(app, tmp_path):
    wrong = other_debug_file(tmp_path)

    result = Opctl(app.store).attempt("report", "-l", "--debug-file", wrong)

    assert_refused(result, 1, str(wrong), build_id(wrong), app.image.build)


@pytest.mark.parametrize(
    ("option", "name", "phrase"),
    [
        ("--debug-file", "missing", "does not exist"),
        ("--debug-file", "bin", "use --debug-dir"),
        ("--debug-file", "fifo", "not a regular file"),
        ("--debug-file", "text", "not an ELF file"),
        ("--vmlinux", "text", "uncompressed vmlinux"),
        ("--vmlinux", "/bin/sh", "no samples in [kernel]"),
        ("--debug-dir", "missing", "does not exist"),
        ("--image-path", "text", "not a folder"),
        ("--root", "missing", "does not exist"),
    ],
)
def test_a_wrong_path_is_an_error(app, tmp_path, option, name, phrase):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "text").write_text("text")

    result = Opctl(app.store).attempt("report", "-l", option, tmp_path / name)

    assert_refused(result, 1, option, phrase)


def test_fifos_and_loops_of_links_do_not_hang_the_search(app, tmp_path):
    app.path.unlink()
    for path in (app.path, app.path.parent / "app.debug", app.debug_file.parent / "app"):
        os.mkfifo(path)
    (app.debug_file.parent / "loop").symlink_to(app.debug_file.parent)

    assert app.is_named(image_path=app.debug_file.parent)
    assert f"{app.path}: refused: it is not a regular file" in app.search_log()


def test_a_truncated_debug_file_costs_only_names(app):
    os.truncate(app.debug_file, app.debug_file.stat().st_size // 2)

    result = Opctl(app.store).attempt("report", "-l", "--debug-file", app.debug_file)

    assert result.returncode == 0
    assert "app+0x" in result.stdout
    assert "damaged" in result.stderr


@pytest.mark.parametrize("flags", [[], [NO_ID]], ids=["build-id", "content"])
def test_with_nothing_kept_the_binary_must_be_the_one_that_ran(tmp_path, flags):
    app = Stripped(tmp_path, *flags, link=True, keep="none")
    assert app.is_named(debug_file=app.debug_file)

    moved = move(app.path, tmp_path / "top" / "renamed")
    compile_c(app.path, "inlined.c", "-DSEED=2", *flags)

    assert not app.is_named(debug_file=app.debug_file)
    assert f"has no names: {app.path} was refused" in app.warnings[0]
    assert app.is_named(debug_file=app.debug_file, image_path=tmp_path / "top")
    assert app.files().binary == str(moved)


def test_a_kept_binary_gives_lines_and_code_and_leaves_no_litter(tmp_path):
    path = compile_c(tmp_path / "app", "inlined.c")
    content, size = path.read_bytes(), functions_of(path)["outer"][1]
    app = SampledBinary(tmp_path / "store", path, [functions_of(path)["outer"][0]], "binaries")
    address, offset = label(path, "in_header"), app.offsets[0]
    path.unlink()

    namer = app.namer()

    assert namer.frames(address) == frames_in_header()
    assert namer.code(namer.function(offset)) == content[offset : offset + size]
    unpacked = Path(app.files().binary)
    assert unpacked.read_bytes() == content
    del namer, app
    gc.collect()
    assert not unpacked.exists()


def test_names_and_lines_follow_a_library_that_was_prelinked(tmp_path):
    flags = "-shared", "-fPIC", "-fuse-ld=bfd", f"-Wl,--build-id=0x{'5a' * 20}"
    original = compile_c(tmp_path / "original" / "app", "inlined.c", *flags)
    debug_file = split(original, tmp_path / "original" / "app.debug")
    app = Stripped(tmp_path, *flags, "-Wl,-Ttext-segment=0x3000000")
    start, size = functions_of(app.debug_file)["outer"]
    code = app.path.read_bytes()[app.offset - (app.address - start) :][:size]
    app.debug_file.unlink()
    app.path.unlink()
    assert app.address == label(debug_file, "in_header") + 0x3000000

    assert app.is_named(debug_file=debug_file)
    namer = app.namer(image_path=original.parent)
    assert namer.function(app.offset) == (start, start + size, "outer")
    assert namer.frames(app.address) == frames_in_header()
    assert namer.code(namer.function(app.offset)) == code


def test_the_running_vdso_stands_in_only_for_its_own_build(tmp_path):
    copy = tmp_path / "vdso.so"
    copy.write_bytes(own_vdso())
    table = table_of(copy)
    symbol = next(table.with_name_containing(b"clock_getres"))
    offset = offset_of(table, symbol.start)

    same = Sampled(tmp_path / "same", "[vdso]", build_id(copy), [offset])
    other = Sampled(tmp_path / "other", "[vdso]", "ab" * 20, [offset])

    assert same.namer().function_at(offset).name == symbol.name
    assert other.namer().function_at(offset).name == f"[vdso]+{offset:#x}"


def test_a_report_from_kept_symbols_opens_no_file_and_imports_no_parser(tmp_path):
    path = compile_c(tmp_path / "app", "inlined.c")
    app = SampledBinary(tmp_path / "store", path, [label(path, "in_header")])
    script = (
        "import opctl, sys; print(opctl.load(sys.argv[1]).rows('symbol')[0]['symbol'], "
        "*{'elftools', 'ctypes', 'urllib.request', 'dataclasses'} & sys.modules.keys())"
    )

    assert run(sys.executable, "-c", script, app.store) == "outer\n"


def test_a_debug_file_restores_the_local_symbols_of_a_partly_stripped_binary(tmp_path):
    path = compile_c(tmp_path / "app", "inlined.c")
    whole = shutil.copy(path, tmp_path / "whole")
    run("strip", "--discard-all", "--strip-symbol=in_header", path)
    app = SampledBinary(tmp_path / "store", path, [label(whole, "in_header")])

    assert app.namer().function_at(app.offsets[0]).name.startswith("app+0x")
    assert app.namer(debug_file=whole).function_at(app.offsets[0]).name == "outer"


def test_a_debuglink_is_followed_from_a_partly_stripped_binary(tmp_path):
    path = compile_c(tmp_path / "app", "inlined.c")
    whole = shutil.copy(path, tmp_path / "app.dbg")
    run("strip", "--discard-all", "--strip-symbol=in_header", path)
    run("objcopy", f"--add-gnu-debuglink={whole}", path)
    app = SampledBinary(tmp_path / "store", path, [label(whole, "in_header")])

    assert app.namer().function_at(app.offsets[0]).name == "outer"


def test_a_packed_file_that_expands_beyond_reason_is_not_unpacked(app, tmp_path):
    (tmp_path / "offered").mkdir()
    (tmp_path / "offered/app.debug.zst").write_bytes(zstandard.compress(bytes(1 << 26)))

    assert not app.is_named(debug_dir=tmp_path / "offered")
    assert "unpacks to more" in " ".join(app.warnings)


def test_an_added_debug_file_serves_both_sides_of_a_diff(app, tmp_path):
    cli, archive = Opctl(tmp_path / "store"), tmp_path / "archive"
    cli("archive", "-o", archive)
    cli("archive", archive, "--add", app.debug_file)

    (row,) = cli.json("diff", "current", archive)["rows"]

    assert (row["symbol"], row["change"]) == ("outer", 0)


@pytest.mark.parametrize("name", ["archive", "archive.tar.zst"])
def test_an_added_debug_file_replaces_an_earlier_one_of_its_build(app, tmp_path, name):
    cli, archive, junk = Opctl(tmp_path / "store"), tmp_path / name, tmp_path / "junk"
    junk.write_bytes(b"junk" * 100)
    run("objcopy", f"--update-section=.debug_info={junk}", app.debug_file, tmp_path / "bad.debug")
    cli("archive", "-o", archive)
    for file in (tmp_path / "bad.debug", app.debug_file):
        cli("archive", archive, "--add", file)

    assert opctl.load(archive=archive).rows("line")[0]["line"] == line_of("HEADER")
    source = open_archive(str(archive))
    assert [path.name for path in Path(source.path).rglob("*.debug")] == ["app.debug"]


def test_adding_refuses_a_selection(app, tmp_path):
    result = Opctl(tmp_path / "store").attempt(
        "archive", "a", "--add", app.debug_file, "--since", "1h"
    )

    assert_refused(result, 2, "--since")


def test_verbose_reports_tell_where_they_looked(app):
    result = Opctl(app.store).attempt(
        "report", "--by", "line", "--verbose", "--image-path", app.debug_file.parent
    )

    assert line_of("HEADER") in result.stdout
    said = result.stdout + result.stderr
    assert f"{app.path}: the right build, but it has no DWARF" in said
    assert f"{app.path}.debug: there is no such file" in said
    assert f"{app.debug_file}: taken for its DWARF, since its build ID matches" in said
