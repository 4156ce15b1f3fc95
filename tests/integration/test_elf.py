"""The names and bounds of functions, in files from real compilers and linkers."""

import io
import lzma
import platform
import random
import re
import shutil
import struct
import zlib

import pytest

import opctl
from opcore.elf.file import DamagedElf, ElfFile, build_of
from opcore.elf.relocations import relocation_targets
from opcore.elf.symbols import read_symbols
from opcore.symboltable import Symbol, SymbolTable
from tests.support.binaries import (
    build_at,
    file_offset,
    functions_of,
    store_samples,
    table_of,
    without_section_headers,
)
from tests.support.programs import compile_c, run

LINKERS = ["bfd", "lld", "mold"]
KINDS = {"pie": ["-pie", "-fPIE"], "fixed": ["-no-pie"], "library": ["-shared", "-fPIC"]}


def reported(tmp_path, program, samples):
    store_samples(tmp_path / "store", program, samples)
    return {row["symbol"]: row["samples"] for row in opctl.load(tmp_path / "store").rows("symbol")}


def section_of(path, name):
    with open(path, "rb") as file:
        return ElfFile(file).section(name)


def overwrite(path, position, data):
    with open(path, "r+b") as file:
        file.seek(position)
        file.write(data)


@pytest.fixture
def bounds(tmp_path):
    flags = "-shared", "-fPIC", "-fno-toplevel-reorder"
    return compile_c(tmp_path / "libbounds.so", "bounds.c", *flags)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("linker", LINKERS)
def test_file_offsets_find_the_function_whatever_the_layout(tmp_path, linker, kind):
    program = compile_c(tmp_path / "spin", "spin.c", f"-fuse-ld={linker}", *KINDS[kind])
    (hot, size), (cold, _) = map(functions_of(program).get, ("hot", "cold"))

    samples = {hot: 2, hot + size - 1: 1, cold: 1}

    assert reported(tmp_path, program, samples) == {"hot": 3, "cold": 1}


@pytest.mark.parametrize("kind", [*KINDS, "static"])
@pytest.mark.parametrize("linker", LINKERS)
def test_stripped_code_is_grouped_at_the_address_that_addr2line_takes(tmp_path, linker, kind):
    flags = f"-fuse-ld={linker}", "-fvisibility=hidden", *KINDS.get(kind, ["-static"])
    program = compile_c(tmp_path / "full", "spin.c", *flags)
    run("strip", "-o", tmp_path / "spin", program)
    hot, size = functions_of(program)["hot"]

    [(name, samples)] = reported(
        tmp_path, tmp_path / "spin", {hot + 1: 2, hot + size - 1: 1}
    ).items()

    assert (name, samples) == (f"spin+{hot:#x}", 3)
    assert run("addr2line", "-fe", program, name.partition("+")[2]).split()[0] == "hot"


@pytest.mark.parametrize("has_sections", [True, False])
def test_stripped_function_is_not_charged_to_its_neighbours(bounds, has_sections):
    known = functions_of(bounds)
    assert known["before"] < known["hidden"] < known["after"]
    run("strip", bounds)

    table = table_of(bounds if has_sections else without_section_headers(bounds))

    for name, shown in (("before", "before"), ("hidden", ""), ("after", "after")):
        start, size = known[name]
        assert table.find(start + size - 1) == Symbol(start, start + size, shown)
    assert table.find(sum(known["before"])) is None  # The padding after it.


def test_stripped_function_with_no_unwind_entry_has_no_name(tmp_path):
    flags = "-shared", "-fPIC", "-fno-toplevel-reorder", "-fno-asynchronous-unwind-tables"
    library = compile_c(tmp_path / "lib.so", "bounds.c", *flags, "-fno-unwind-tables", "-g0")
    hidden, _ = functions_of(library)["hidden"]
    run("strip", library)

    assert reported(tmp_path, library, {hidden + 4: 1}) == {f"lib.so+{hidden + 4:#x}": 1}


def test_symbol_without_a_size_ends_at_the_next_function_or_with_its_section(bounds):
    start, _ = functions_of(bounds)["framed_sizeless"]
    table = table_of(bounds)

    assert [table.find(start + offset) for offset in (15, 16, 95, 159)] == [
        Symbol(start, start + 16, "framed_sizeless"),
        Symbol(start + 16, start + 64, ""),
        Symbol(start + 64, start + 96, "first_sizeless"),
        Symbol(start + 96, start + 160, "last_sizeless"),
    ]
    beyond = table.find(start + 160)
    assert beyond is None or beyond.start == start + 160


def test_debug_file_gives_the_same_functions(tmp_path, bounds):
    run("objcopy", "--only-keep-debug", bounds, tmp_path / "debug")
    start, size = functions_of(bounds)["hidden"]

    table = table_of(tmp_path / "debug")

    assert table.find(start) == Symbol(start, start + size, "hidden")
    assert "problem" not in table.facts


def test_relocatable_file_gives_its_text_alone(tmp_path):
    module = compile_c(tmp_path / "bounds.o", "bounds.c", "-c", "-fno-toplevel-reorder")

    table = table_of(module)

    names = [table[index].name for index in range(len(table))]
    assert names == ["before", "hidden", "after", "reach_hidden"]


def test_calls_of_a_relocatable_file_are_named_by_their_relocations(tmp_path):
    source = tmp_path / "module.c"
    source.write_text(
        'void printk(void); __attribute__((section(".init.text"))) static void near(void) {}\n'
        "int tick(void) { printk(); near(); return 1; }"
    )
    module = compile_c(tmp_path / "module.o", source, "-c", "-O0")
    start, size = functions_of(module)["tick"]

    with open(module, "rb") as file:
        elf = ElfFile(file)
        code = elf.contents(elf.section(".text"))[start : start + size]
        assert list(relocation_targets(elf, b"tick", code).values()) == [
            (b"printk", 0),
            (b"near", 0),
        ]
        assert relocation_targets(elf, b"tick", bytes(size)) == {}


def test_facts_for_finding_the_debug_file(tmp_path, bounds):
    run("objcopy", "--only-keep-debug", bounds, tmp_path / "a.debug")
    assert table_of(bounds).facts["has_symtab"] == 1
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path}/a.debug", bounds)
    code = re.findall(r"PROGBITS +(\w+) (\w+) (\w+) \w+ +AX", run("readelf", "-SW", bounds))
    code = [[int(word, 16) for word in section] for section in code]
    content = bounds.read_bytes()

    assert SymbolTable.from_bytes(table_of(bounds).to_bytes()).facts == {
        "code_ranges": b"".join(struct.pack("<QQ", start, size) for start, _, size in code),
        "code_crc": zlib.crc32(b"".join(content[at : at + size] for _, at, size in code)),
        "machine": f"EM_{platform.machine().upper()}",
        "has_symtab": 0,
        "text_address": int(re.search(r"\.text +\w+ +(\w+)", run("readelf", "-SW", bounds))[1], 16),
        "debuglink": b"a.debug",
        "debuglink_crc": zlib.crc32((tmp_path / "a.debug").read_bytes()),
    }


@pytest.mark.parametrize("target", ["i386", "powerpc", "aarch64_be"])
def test_other_word_sizes_and_byte_orders(tmp_path, target):
    source = tmp_path / "pair.c"
    source.write_text(
        "static int inner(int n) { return n + 1; } int outer(int n) { return inner(n); }"
    )
    flags = f"--target={target}-linux-gnu", "-O0", "-fasynchronous-unwind-tables", "-fuse-ld=lld"
    library = tmp_path / "pair.so"
    compile_c(library, source, *flags, "-shared", "-fPIC", "-nostdlib", compiler="clang")
    known = functions_of(library)
    run("llvm-strip", library)

    table = table_of(library)

    for name, shown in (("inner", ""), ("outer", "outer")):
        start, size = known[name]
        address = table.elf_address(file_offset(library, start + 1))
        assert table.find(address) == Symbol(start, start + size, shown)


PROTECTION = {
    "x86_64": ("-fcf-protection", {"bfd": "ibtplt", "lld": "force-ibt", "mold": "ibtplt"}),
    "i386": ("-fcf-protection", {"bfd": "ibtplt", "lld": "force-ibt", "mold": "ibtplt"}),
    "aarch64": ("-mbranch-protection=bti", {"bfd": "force-bti", "lld": "force-bti", "mold": "now"}),
}


@pytest.mark.parametrize("kind", ["library", "fixed"])
@pytest.mark.parametrize("is_protected", [False, True], ids=["plain", "protected"])
@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("machine", PROTECTION)
def test_plt_stubs_are_named_for_what_they_call(tmp_path, machine, linker, is_protected, kind):
    is_foreign = (machine == "aarch64") != (platform.machine() == "aarch64")
    if linker == "bfd" and is_foreign and not shutil.which(f"{machine}-linux-gnu-ld.bfd"):
        pytest.skip(f"no GNU linker for {machine} is installed")
    flags = [f"--target={machine}-linux-gnu", f"-fuse-ld={linker}", "-nostdlib", "-w"]
    source = tmp_path / "callees.c"
    source.write_text("void called(void) {} void also_called(void) {} void address_taken(void) {}")
    callees = compile_c(tmp_path / "callees.so", source, *flags, "-shared", compiler="clang")
    if is_protected:
        flags += [PROTECTION[machine][0], f"-Wl,-z,{PROTECTION[machine][1][linker]}"]
    flags += KINDS[kind] + ["-fno-pic"] * (kind == "fixed")
    (tmp_path / "exports").write_text("{ global: _start; local: indirect; };")
    flags.append(f"-Wl,--version-script={tmp_path}/exports")
    program = compile_c(tmp_path / "stubs", "stubs.c", callees, *flags, compiler="clang")
    listing = run("llvm-objdump", "--disassemble-symbols=_start", program)
    # i386 code calls the next instruction to learn its own address.
    calls = [
        int(word, 16)
        for word in re.findall(r"\t(?:call\w*|bl|jmp|b)\t0x(\w+) <(?!_start)", listing)
    ]

    table = table_of(program)
    run("llvm-strip", program)
    stripped = table_of(program)

    expected = ["called@plt", "also_called@plt", "address_taken@plt", "indirect@plt"]
    assert [table.find(call).name for call in calls] == expected
    assert [table.find(call).start for call in calls] == calls
    assert [stripped.find(call + 5).name for call in calls] == [*expected[:3], ""]


def add_minidebuginfo(tmp_path, library, packed):
    (tmp_path / "mini.xz").write_bytes(packed)
    run("objcopy", "--strip-all", f"--add-section=.gnu_debugdata={tmp_path}/mini.xz", library)


def packed_symbols(tmp_path, library):
    """Only what .dynsym lacks, as distributions make it."""
    run("objcopy", "--only-keep-debug", library, tmp_path / "mini")
    run("objcopy", "--strip-all", "--keep-symbol=hidden", tmp_path / "mini")
    return lzma.compress((tmp_path / "mini").read_bytes())


def test_minidebuginfo_is_merged_with_the_exported_names(tmp_path, bounds):
    known = functions_of(bounds)
    add_minidebuginfo(tmp_path, bounds, packed_symbols(tmp_path, bounds))

    samples = {known["hidden"][0]: 2, known["after"][0]: 1}

    assert reported(tmp_path, bounds, samples) == {"hidden": 2, "after": 1}


@pytest.mark.parametrize("fault", ["bomb", "cut short", "not xz", "not ELF"])
def test_bad_minidebuginfo_costs_only_its_own_names(tmp_path, bounds, fault):
    known = functions_of(bounds)
    packed = {
        "bomb": lambda: lzma.compress(bounds.read_bytes() + bytes(32 << 20), preset=0),
        "cut short": lambda: packed_symbols(tmp_path, bounds)[:-40],
        "not xz": lambda: b"plain text, which is long enough for a header",
        "not ELF": lambda: lzma.compress(b"plain text"),
    }[fault]()
    add_minidebuginfo(tmp_path, bounds, packed)

    table = table_of(bounds)

    assert [table.find(known[name][0]).name for name in ("hidden", "after")] == ["", "after"]
    assert ".gnu_debugdata" in table.facts["problem"]


@pytest.mark.parametrize("length", [8, 20, 32])
def test_build_id_of_any_plausible_length(tmp_path, length):
    program = compile_c(tmp_path / "spin", "spin.c", f"-Wl,--build-id=0x{'5a' * length}")

    assert build_at(program) == "5a" * length


@pytest.mark.parametrize("note", ["none", "0x01", "0x" + "00" * 20, "damaged"])
def test_builds_without_a_usable_id_keep_their_names_and_never_merge(tmp_path, note):
    program = tmp_path / "spin"
    for name in ("first", "second"):
        option = "0x" + "5a" * 20 if note == "damaged" else note
        compile_c(program, "spin.c", f"-DHOT={name}", f"-Wl,--build-id={option}")
        samples = {functions_of(program)[name][0]: 1}
        if note == "damaged":
            size_at = section_of(program, ".note.gnu.build-id").file_offset + 4
            overwrite(program, size_at, struct.pack("=I", 0x7FFFFFF0))
        store_samples(tmp_path / "store", program, samples)

    rows = opctl.load(tmp_path / "store").rows("image,symbol")

    assert {row["symbol"] for row in rows} == {"first", "second"}
    assert len({row["build"] for row in rows if row["build"].startswith("sha256:")}) == 2


def damaged(sound, places, generator):
    data = bytearray(sound)
    for _ in range(generator.choice([1, 1, 2, 8])):
        start, size = generator.choice(places)
        at = start + generator.randrange(size)
        width = generator.choice([1, 1, 2, 4, 8])
        noise = generator.choice([generator.randbytes(width), b"\xff" * width, bytes(width)])
        data[at : at + width] = noise
    return data[: generator.randrange(len(data))] if generator.random() < 0.03 else data


@pytest.mark.parametrize(
    "form", ["full", "minidebuginfo", "no sections", "i386", "aarch64", "object"]
)
def test_damage_raises_nothing_but_damaged_elf(tmp_path, bounds, form):
    path = bounds
    if form in ("i386", "aarch64"):
        flags = f"--target={form}-linux-gnu", "-fuse-ld=lld", "-nostdlib", *KINDS["library"]
        path = compile_c(tmp_path / "stubs", "stubs.c", *flags, compiler="clang")
    elif form == "object":
        path = compile_c(tmp_path / "spin.o", "spin.c", "-c")
    elif form == "minidebuginfo":
        add_minidebuginfo(tmp_path, path, packed_symbols(tmp_path, path))
    with open(path, "rb") as file:
        elf = ElfFile(file)
        tables = [s for s in elf.sections if s.size and not s.name.startswith((".debug", ".bss"))]
        headers = [(0, 64), (64, 512), (elf.size - 2048, 2048)] * 4
    places = headers + [(section.file_offset, section.size) for section in tables]
    sound = (without_section_headers(path) if form == "no sections" else path).read_bytes()
    generator, outcomes = random.Random(form), set()

    for _ in range(2000):
        stream = io.BytesIO(damaged(sound, places, generator))
        assert build_of(stream)
        try:
            table = SymbolTable.from_bytes(read_symbols(ElfFile(stream)).to_bytes())
            relocation_targets(ElfFile(stream), b"main", b"")
        except DamagedElf:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert list(table.starts) == sorted(set(table.starts))

    assert outcomes == {"refused", "read"}
