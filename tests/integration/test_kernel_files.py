"""Names, lines and code of the kernel and modules, from ordinary C linked to look like them."""

import gzip
import lzma
import os
from pathlib import Path

import pytest
import zstandard

import opctl
from opanalysis.symbols.files.places import is_build_id
from opcore import kallsyms
from opcore.elf.file import ElfFile
from opcore.errors import OpctlError
from opcore.model.images import Image
from opcore.symboltable import SymbolTable
from tests.support.debugging import (
    Sampled,
    build_id,
    frames_in_header,
    functions_of,
    label,
    line_at,
    line_of,
    move,
    split,
)
from tests.support.entries import entry_of
from tests.support.programs import compile_c, run
from tests.support.stores import NOON, clock_at, counts, writing

TEXT_START = 0xFFFFFFFF81000000
RARE_OFFSET = 0x700


def section_bytes(path, name):
    with open(path, "rb") as file:
        elf = ElfFile(file)
        return elf.contents(elf.section(name))


def build_kernel(folder, *flags):
    code = compile_c(folder / "kernel.o", "inlined.c", "-c", "-fPIE", *flags)
    script = folder / "kernel.lds"
    script.write_text(
        f"SECTIONS {{ .text {TEXT_START:#x} : {{ . += 64; _stext = .; *(.text*) }} "
        ".notes : { *(.note.gnu.build-id) } }"
    )
    run("ld", "--build-id", "-T", script, "-o", folder / "vmlinux", code)
    assert is_build_id(build_id(folder / "vmlinux"))
    return folder / "vmlinux"


def build_module(folder, *flags):
    code = compile_c(folder / "module.o", "inlined.c", "-c", *flags)
    run("ld", "-r", "--build-id", "-o", folder / "my-mod.ko", code)
    return folder / "my-mod.ko"


class Module(Sampled):
    """As the daemon keeps one: the last function runs on, and sections are where they were put."""

    def __init__(self, folder, *, keep=True):
        self.path = build_module(folder / "build")
        self.hot = label(self.path, "in_header")
        self.rare = RARE_OFFSET + label(self.path, "in_rare")
        table = SymbolTable(facts={"section:.text": 0, "section:.text.unlikely": RARE_OFFSET})
        table.append(*functions_of(self.path)["outer"], b"outer")
        table.append(RARE_OFFSET, 0x900, b"rare")
        offsets, build = [self.hot, self.rare], build_id(self.path)
        super().__init__(folder / "store", "[my_mod]", build, offsets, table if keep else None)


def test_vmlinux_gives_names_lines_and_code(tmp_path):
    vmlinux = build_kernel(tmp_path)
    offset = label(vmlinux, "in_header") - label(vmlinux, "_stext")
    start, size = functions_of(vmlinux)["outer"]
    kernel = Sampled(tmp_path / "store", "[kernel]", build_id(vmlinux), [offset])

    namer = kernel.namer(vmlinux=vmlinux)

    assert namer.function_at(offset).name == "outer"
    assert namer.elf_address(offset) == offset
    assert namer.frames(offset) == frames_in_header()
    code = section_bytes(vmlinux, ".text")[start - TEXT_START :][:size]
    assert namer.code(namer.function(offset)) == code
    assert kernel.warnings == []


def test_vmlinux_is_found_where_debug_packages_put_it(tmp_path):
    vmlinux = move(build_kernel(tmp_path), tmp_path / "root/usr/lib/debug/boot/vmlinux-6.1.0-9")
    offset = label(vmlinux, "in_header") - label(vmlinux, "_stext")
    kernel = Sampled(tmp_path / "store", "[kernel]", build_id(vmlinux), [offset])

    assert line_at(kernel.namer(root=tmp_path / "root"), offset) == line_of("HEADER")


@pytest.mark.parametrize("is_the_build", [True, False])
def test_vmlinux_named_for_the_sampling_is_used_if_it_is_the_build(tmp_path, is_the_build):
    vmlinux = build_kernel(tmp_path)
    offset = label(vmlinux, "in_header") - label(vmlinux, "_stext")
    image = Image("[kernel]", build_id(vmlinux) if is_the_build else "aa" * 20, None, None)
    with writing(tmp_path / "store") as store:
        span = {"host": "a", "events": [], "filter": {}, "vmlinux": os.fsencode(vmlinux)}
        with clock_at(NOON):
            store.writer.note(entry_of("on", span))
        store.flush(counts(image, {offset: 1}))

    (row,) = opctl.load(tmp_path / "store").rows("symbol")

    assert row["symbol"] == ("outer" if is_the_build else f"[kernel]+{offset:#x}")


def test_another_kernels_vmlinux_is_refused(tmp_path):
    ran, other = build_kernel(tmp_path / "ran"), build_kernel(tmp_path / "other", "-DSEED=2")
    kernel = Sampled(tmp_path / "store", "[kernel]", build_id(ran), [0])

    assert kernel.namer(vmlinux=other).function_at(0).name == "[kernel]+0x0"
    with pytest.raises(OpctlError, match=f"{build_id(other)}.*{build_id(ran)}"):
        kernel.symbolizer.check_explicit_files([kernel.image])


@pytest.mark.parametrize(
    ("build", "base", "is_kept", "expected"),
    [
        ("aa" * 20, TEXT_START, False, "here"),
        ("aa" * 20, 0, False, "[kernel]+0x18"),
        ("bb" * 20, TEXT_START, False, "[kernel]+0x18"),
        ("bb" * 20, TEXT_START, True, "there"),
        ("bb" * 20, 0, True, "there"),
    ],
)
def test_the_running_kernel_names_only_its_own_build(
    tmp_path, monkeypatch, build, base, is_kept, expected
):
    symbols = {0: b"_stext", 0x10: b"here", 0x40: b"_etext"}
    lines = [b"%016x T %s\n" % (base and base + at, name) for at, name in symbols.items()]
    monkeypatch.setattr(kallsyms, "kernel_build_id", lambda: "aa" * 20)
    monkeypatch.setattr(kallsyms, "read_kallsyms", lambda: kallsyms.parse_kallsyms(lines))
    table = SymbolTable()
    table.append(0x10, 0x10, b"there")
    kernel = Sampled(tmp_path / "store", "[kernel]", build, [0x18], table if is_kept else None)

    assert kernel.namer().function_at(0x18).name == expected
    assert bool(kernel.warnings) == expected.startswith("[kernel]")


def test_each_section_of_a_module_has_its_own_lines_and_code(tmp_path):
    module = Module(tmp_path)

    namer = module.namer(debug_file=module.path)

    assert namer.frames(module.hot) == frames_in_header()
    assert line_at(namer, module.rare) == line_of("RARE")
    assert line_at(namer, RARE_OFFSET - 1) == "??:0"
    assert namer.code(namer.function(module.rare)) == section_bytes(module.path, ".text.unlikely")
    assert module.warnings == []


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("", bytes), (".xz", lzma.compress), (".gz", gzip.compress), (".zst", zstandard.compress)],
)
def test_an_installed_module_is_found_among_other_kernels(tmp_path, suffix, compress):
    module = Module(tmp_path)
    other = build_module(tmp_path / "other", "-DSEED=2")
    for release, content in (
        ("5.0", compress(other.read_bytes())[:200]),
        ("5.1", compress(other.read_bytes())),
        ("6.1", compress(module.path.read_bytes())),
    ):
        path = tmp_path / "root/lib/modules" / release / f"kernel/my-mod.ko{suffix}"
        path.parent.mkdir(parents=True)
        path.write_bytes(content)

    assert line_at(module.namer(root=tmp_path / "root"), module.hot) == line_of("HEADER")
    assert Path(module.files().binary).read_bytes() == module.path.read_bytes()
    assert module.warnings == []


@pytest.mark.parametrize("method", ["none", "zlib", "zstd"])
def test_a_modules_separate_debug_file_is_relocated(tmp_path, method):
    module = Module(tmp_path)
    debug_file = split(module.path, tmp_path / "my-mod.ko.debug")
    run("objcopy", f"--compress-debug-sections={method}", debug_file)

    namer = module.namer(debug_file=debug_file)

    assert namer.frames(module.hot) == frames_in_header()
    assert line_at(namer, module.rare) == line_of("RARE")


def test_with_nothing_kept_only_a_modules_first_section_is_named(tmp_path):
    module = Module(tmp_path, keep=False)

    namer = module.namer(image_path=module.path.parent)

    assert (namer.function_at(module.hot).name, line_at(namer, module.hot)) == (
        "outer",
        line_of("HEADER"),
    )
    assert namer.function_at(module.rare).name == f"[my_mod]+{module.rare:#x}"
