"""The kernel's list of symbols and of modules, from made-up files."""

import mmap
import shutil

import pytest

from opcore import kallsyms
from opcore.kallsyms import Module, parse_kallsyms

KERNEL = b"""\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000010 t __pfx_read
ffffffff81000020 T __read
ffffffff81000020 T read
ffffffff81000060 t __pfx_halt
ffffffff81000070 T __cpuidle_text_start
ffffffff81000070 W halt
ffffffff81000090 T __cpuidle_text_end
ffffffff81000100 T _etext
ffffffff82000000 T start_kernel
"""
START = 0xFFFFFFFFC0000000
MODULES = b"""\
ffffffffc0000080 t cleanup_module\t[burn]
ffffffffc0000080 t burn_exit\t[burn]
ffffffffc0000000 t hot\t[burn]
ffffffffc0001000 r a_table\t[burn]
ffffffffc0000040 t cold\t[burn]
ffffffffc0090000 t burn_init\t[burn]
ffffffffc0010000 t alone\t[other]
ffffffffc0020000 t bpf_prog_0123456789abcdef_drop\t[bpf]
"""


def parsed(text, **options):
    return parse_kallsyms(text.splitlines(keepends=True), **options)


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Call it to write a file of /proc or /sys."""
    monkeypatch.setattr(kallsyms, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(kallsyms, "_SYS", tmp_path / "sys")

    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)

    return write


def test_functions_count_from_the_start_of_the_text_and_leave_padding_out():
    text = parsed(KERNEL + MODULES).text

    assert list(text) == [(0x20, 0x60, "read"), (0x70, 0x90, "halt")]


def test_hidden_addresses_give_no_names():
    hidden = b"".join(b"0" * 16 + line[16:] for line in (KERNEL + MODULES).splitlines(True))

    found = parsed(hidden)

    assert (len(found.text), found.landmarks, found.outside) == (0, {}, {})


def test_malformed_lines_are_passed_over():
    assert list(parsed(b"\nnonsense\nxyz T name\n" + KERNEL).text) == list(parsed(KERNEL).text)


def test_modules_can_be_read_without_the_kernel():
    found = parsed(KERNEL + MODULES, with_text=False)

    assert (len(found.text), found.outside.keys()) == (0, {"burn", "other", "bpf"})


def test_module_has_the_functions_inside_it_under_their_own_names(system):
    table = parsed(MODULES).module_table(Module("burn", START, 0x4000))

    assert list(table) == [(0, 0x40, "hot"), (0x40, 0x80, "cold"), (0x80, 0x1000, "burn_exit")]


def test_last_function_of_a_module_ends_with_its_page(system):
    table = parsed(MODULES).module_table(Module("other", START + 0x10000, 0x100000))

    assert list(table) == [(0, mmap.PAGESIZE, "alone")]


def test_module_notes_where_its_code_sections_are(system):
    offsets = {".text": 0, ".exit.text": 0x80, ".init.text": 0x90000, ".data": 0x2000}
    for section, offset in offsets.items():
        system(f"sys/module/burn/sections/{section}", b"%#x\n" % (START + offset))

    table = parsed(MODULES).module_table(Module("burn", START, 0x4000))

    assert table.facts == {"section:.text": 0, "section:.exit.text": 0x80}


def test_init_code_inside_an_overstated_size_is_left_out(system):
    system("sys/module/burn/sections/.init.text", b"%#x\n" % (START + 0x90000))

    table = parsed(MODULES).module_table(Module("burn", START, 0x100000))

    assert [symbol.name for symbol in table] == ["hot", "cold", "burn_exit"]
    assert table.facts == {}


def test_modules_are_listed_by_address_once_sysfs_can_identify_them(system):
    system(
        "proc/modules",
        b"late 4096 0 - Live 0xffffffffc0020000 (OE)\n"
        b"early 8192 2 late,other, Live 0xffffffffc0000000\n"
        b"starting 4096 1 - Loading 0xffffffffc0030000 (OE+)\n"
        b"unborn 4096 1 - Loading 0xffffffffc0040000 (OE+)\n"
        b"dead 4096 -1 - Unloading 0xffffffffc0050000 (OE-)\n",
    )
    system("sys/module/starting/notes/.note.gnu.build-id", b"")

    assert [module[:3] for module in kallsyms.loaded_modules()] == [
        ("early", START, 8192),
        ("late", START + 0x20000, 4096),
        ("starting", START + 0x30000, 4096),
    ]


def test_module_loaded_again_in_the_same_place_is_another(system, tmp_path):
    system("proc/modules", b"burn 4096 0 - Live 0xffffffffc0000000\n")
    system("sys/module/burn/notes/.note.gnu.build-id", b"")
    before = kallsyms.loaded_modules()
    assert kallsyms.loaded_modules() == before

    shutil.move(tmp_path / "sys", tmp_path / "old")
    system("sys/module/burn/notes/.note.gnu.build-id", b"")

    assert kallsyms.loaded_modules() != before


def test_module_stays_the_same_when_its_init_code_is_freed(system):
    system("sys/module/burn/notes/.note.gnu.build-id", b"")
    system("sys/module/burn/coresize", b"16384\n")
    system("proc/modules", b"burn 24576 1 - Loading 0xffffffffc0000000 (OE+)\n")
    (loading,) = kallsyms.loaded_modules()

    system("proc/modules", b"burn 16384 0 - Live 0xffffffffc0000000 (OE)\n")

    assert kallsyms.loaded_modules() == [loading]
    assert loading.size == 16384


def test_modules_with_hidden_addresses_are_left_out(system):
    system("proc/modules", b"burn 4096 0 - Live 0x0000000000000000\n")

    assert kallsyms.loaded_modules() == []


def test_kernel_without_these_files_has_nothing(system):
    assert (len(kallsyms.read_kallsyms().text), kallsyms.loaded_modules()) == (0, [])
    assert kallsyms.kernel_build_id() is kallsyms.module_build_id("burn") is None


def test_system_call_that_both_word_sizes_share_is_not_named_as_the_32_bit_one():
    lines = (
        b"ffffffff81000000 T _stext\n"
        b"ffffffff81000010 T __ia32_sys_getppid\n"
        b"ffffffff81000010 T __x64_sys_getppid\n"
        b"ffffffff81000020 T __ia32_sys_read\n"
        b"ffffffff81000030 T _etext\n"
    )

    assert bytes(parsed(lines).text.names).endswith(b"__x64_sys_getppid__ia32_sys_read")
