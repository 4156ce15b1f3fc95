"""Tables from real files: each is walked by the drain, and judged by what pyelftools decodes."""

import os
from pathlib import Path

import psutil
import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from opcollect.unwind.rules import NATIVE
from tests.support.probing import ARM64, BASE, MARKS, WORDS, X86_64, Prober, function, linked
from tests.support.unwinding import STACK

GNU_ARGS_SIZE = 0x2E
# DWARF's numbers for the stack pointer and the frame pointer, the latter's name, and the column
# of the return address.
NUMBERS = {X86_64: (7, 6, "bp", 16), ARM64: (31, 29, "x29", 30)}


@pytest.mark.skipif(NATIVE is None, reason="stacks of this architecture are not unwound")
def test_libc_agrees_with_pyelftools():
    maps = psutil.Process().memory_maps()
    libc = next(Path(m.path) for m in maps if os.path.basename(m.path).startswith("libc.so"))
    sp, fp, fp_name, column = NUMBERS[NATIVE]
    prober, compared = Prober(libc, NATIVE), 0
    with open(libc, "rb") as file:
        entries = ELFFile(file).get_dwarf_info(follow_links=False).EH_CFI_entries()
    for entry in [entry for entry in entries if isinstance(entry, FDE)][::5]:
        if any(step.opcode == GNU_ARGS_SIZE for step in entry.instructions):
            continue  # pyelftools cannot decode it.
        end = entry["initial_location"] + entry["address_range"]
        for pc, row in {row["pc"]: row for row in entry.get_decoded().table}.items():
            cfa, rule = row["cfa"], row.get(column)
            if pc < end and cfa.reg in (sp, fp) and rule and rule.type == "OFFSET":
                expected = cfa.offset + rule.arg + 64 * (cfa.reg == fp)
                if 0 <= expected < 8 * WORDS:
                    assert prober.return_address_at(pc, **{fp_name: STACK + 64}) == expected, hex(
                        pc
                    )
                    compared += 1
    assert compared > 1000


def test_what_cannot_be_followed_ends_the_stack(tmp_path):
    multiplies = ".cfi_escape 0x0f, 4, 0x77, 8, 0x32, 0x1e"
    # Each ends in a trap, so that its instructions prove nothing either.
    prober = linked(
        tmp_path,
        X86_64,
        function("odd", f".cfi_startproc; nop; {multiplies}; hlt; .cfi_endproc")
        + function("bare", "hlt")
        + function("unknown", ".cfi_startproc; nop; .cfi_escape 0x3f; hlt; .cfi_endproc"),
    )
    odd, bare, unknown = (prober.symbols[name].start for name in ("odd", "bare", "unknown"))

    found = [prober.return_address_at(at) for at in (odd, odd + 1, bare, unknown, unknown + 1)]

    assert found == [0, None, None, 0, None]


def test_register_that_an_epilogue_popped_is_taken_as_it_is(tmp_path):
    framed = ".cfi_startproc; .cfi_def_cfa %rbp, 16; nop; nop; .cfi_endproc"
    popped = ".cfi_startproc; .cfi_offset %rbp, -16; ret; .cfi_endproc"
    prober = linked(tmp_path, X86_64, function("framed", framed) + function("popped", popped))
    words = [BASE + prober.symbols["framed"].start + 1, 0, 0, MARKS + 0x31]

    _, frames = prober.callers(prober.symbols["popped"].start, words, bp=STACK + 16)

    assert frames[1:] == [("/marks", 0x30)]


def test_lld_plt_has_rules_though_lld_wrote_none(tmp_path):
    prober = linked(tmp_path, X86_64, function("f", "call g@PLT"))
    stub = prober.symbols["g@plt"].start

    assert prober.return_address_at(stub) == 0
    assert prober.return_address_at(stub + 11) is None  # After the lazy binding's push.


@pytest.mark.skipif(NATIVE != X86_64, reason="needs GNU ld for x86-64")
def test_gnu_plt_is_a_word_deeper_after_its_push(tmp_path):
    described = ".cfi_startproc; call g@PLT; .cfi_endproc"
    prober = linked(tmp_path, X86_64, function("f", described), "-fuse-ld=bfd")
    stub = prober.symbols["g@plt"].start

    assert [prober.return_address_at(stub + at) for at in (0, 6, 11)] == [0, 0, 8]


def test_only_real_start_code_is_an_entry(tmp_path):
    loader = linked(tmp_path, X86_64, function("s", "mov %rsp, %rdi; call 1f; 1: nop"), "-Wl,-es")
    library = linked(tmp_path, X86_64, function("s", "nop; call g@PLT; .fill 8"), "-Wl,-es")

    assert loader.callers(loader.symbols["s"].start + 8) == (True, [])
    assert library.callers(library.symbols["s"].start) == (False, [])


def test_arm64_leaf_returns_through_its_signed_link_register(tmp_path):
    leaf = function("leaf", ".cfi_startproc; nop; nop; .cfi_endproc")
    prober = linked(tmp_path, ARM64, leaf + function("f", "bl g"))
    start, signed = prober.symbols["leaf"].start, 0x003F << 48 | MARKS + 0x41

    for address in (start, prober.symbols["g@plt"].start + 4):
        assert prober.callers(address, x30=signed) == (False, [("/marks", 0x40)])
    # A caller cannot still have its own return address there.
    assert len(prober.callers(start, x30=BASE + start + 4)[1]) == 1


def test_arm64_vdso_is_understood_from_its_instructions(tmp_path):
    body = """cbz x0, 1f; stp x29, x30, [sp, #-32]!; sub sp, sp, #16; bl 2f; add sp, sp, #16
        ldp x29, x30, [sp], #32; 1: ret; 2: str x30, [sp, #-16]!; ldr x30, [sp], #16; ret"""
    trampoline = "nop;" + function("sigreturn", "mov x8, #139; svc #0")
    prober = linked(tmp_path, ARM64, function("f", body) + trampoline)
    start, in_register = prober.symbols["f"].start, 0x9000

    found = [
        prober.return_address_at(start + 4 * index, x30=MARKS + in_register + 1)
        for index in range(9)
    ]
    assert found == [in_register, in_register, 8, 24, 24, 8, in_register, in_register, 0]

    context = [0] * 39 + [0] * 31 + [STACK + 0x400, MARKS + 0x50]
    sigreturn = BASE + prober.symbols["sigreturn"].start
    assert prober.callers(start, context, x30=sigreturn)[1][1:] == [("/marks", 0x50)]
