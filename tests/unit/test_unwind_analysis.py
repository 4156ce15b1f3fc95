"""Rules that are derived from instructions, or that mend CFI. The drain walks each one."""

import io
import os
import random
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from opcollect.unwind.analysis import Analysis
from opcollect.unwind.builder import build_table
from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import NATIVE, RuleKind
from opcore.elf.file import ElfFile
from opcore.symboltable import Segment
from tests.support.probing import ARM64, BASE, MARKS, X86_64, function, linked
from tests.support.programs import WORKLOADS, run
from tests.support.unwind_tables import Table, compare_with_cfi
from tests.support.unwinding import RSP, STACK

# `here` marks the place that a test asks about. It has no type, so it starts no function.
HERE = ".globl here; here:"
OUTER = function("outer", ".cfi_startproc; .cfi_def_cfa %rbx, 8; nop; nop; .cfi_endproc")
IN_LINK_REGISTER = 0x9000
OTHER_CODE = ".fill 16, 1, 0xcc;"


def here(folder):
    symbols = run("llvm-nm", "-D", folder / "file").splitlines()
    return next(int(line.split()[0], 16) for line in symbols if line.endswith(" here"))


def found_at(folder, architecture, source, **registers):
    """How far above the stack pointer the return address is found, at the mark in the source."""
    source = source.replace("HERE", HERE)
    prober = linked(folder, architecture, source + OTHER_CODE * (architecture == X86_64))
    if architecture == ARM64:
        registers["x30"] = MARKS + IN_LINK_REGISTER + 1
    return prober.return_address_at(here(folder), **registers)


def padded(body):
    """Return a function that is long enough not to be taken for the padding between two."""
    return function("f", "nop;" * 16 + body)


X86_FRAMES = {
    "pushes": ("push %rbx; sub $32, %rsp; HERE add $32, %rsp; pop %rbx; ret", {}, 40),
    "aligned, with a copy in a register": (
        "push %rbx; mov %rsp, %rbx; sub $0x7080, %rsp; and $-4096, %rsp; HERE mov %rbx, %rsp;"
        "pop %rbx; ret",
        {"bx": STACK + 800},
        808,
    ),
    "alloca": (
        "push %rbp; mov %rsp, %rbp; 1: sub %rdi, %rsp; call g@PLT; HERE jnz 1b; leave; ret",
        {"bp": STACK + 64},
        72,
    ),
    "after a probing loop": (
        "lea -512(%rsp), %r11; 1: sub $64, %rsp; orq $0, (%rsp); cmp %r11, %rsp; jne 1b;"
        "HERE add $512, %rsp; ret",
        {},
        512,
    ),
    "in a probing loop": (
        "lea -512(%rsp), %r11; 1: sub $64, %rsp; HERE cmp %r11, %rsp; jne 1b; add $512, %rsp; ret",
        {"r11": STACK - 256},
        256,
    ),
    "a fence on the return address": ("lock orq $0, (%rsp); HERE ret", {}, 0),
    "a tail call": ("push %rbx; HERE pop %rbx; jmp g@PLT", {}, 8),
    "a later case of a jump table": (
        "push %rbx; jmp *%rax; xor %eax, %eax; 1: pop %rbx; ret; HERE inc %eax; jmp 1b",
        {},
        8,
    ),
    "after a call that does not return": (
        "test %edi, %edi; jz 1f; push %rax; call abort@PLT; 1: HERE ret",
        {},
        0,
    ),
    "a function that never returns": ("push %rax; 1: call g@PLT; HERE call g@PLT; jmp 1b", {}, 8),
    "an unbalanced return": ("HERE push %rbx; ret", {}, None),
    "paths that disagree": ("HERE jz 1f; push %rax; 1: nop; ret", {}, None),
    "a loop that pushes": ("1: push %rax; HERE jnz 1b; pop %rax; ret", {}, None),
    "an unknown instruction": ("HERE jz 1f; .byte 0xd5, 0x10, 0x01, 0xc4; 1: ret", {}, None),
    "an overwritten return address": ("HERE vmovups %ymm0, -24(%rsp); ret", {}, None),
    "a copy that is overwritten": (
        "mov %rsp, %rax; and $-64, %rsp; HERE vmovq %xmm0, %rax; mov %rax, %rsp; ret",
        {"ax": STACK},
        None,
    ),
    "a raw clone": (
        "HERE syscall; test %eax, %eax; jz 1f; ret; 1: pop %rax; call *%rax; hlt",
        {},
        None,
    ),
}
ARM64_FRAMES = {
    "a leaf": ("HERE ret", {}, IN_LINK_REGISTER),
    "a frame record": (
        "paciasp; stp x29, x30, [sp, #-32]!; mov x29, sp; sub sp, sp, x0; HERE bl g; mov sp, x29;"
        "ldp x29, x30, [sp], #32; autiasp; ret",
        {"x29": STACK + 64},
        72,
    ),
    "a size in a register": (
        "str x30, [sp, #-16]!; mov x12, #400; sub sp, sp, x12; HERE add sp, sp, x12;"
        "ldr x30, [sp], #16; ret",
        {},
        400,
    ),
    "vector saves": (
        "str x30, [sp, #-16]!; stp d8, d9, [sp, #-32]!; HERE ld1 {v0.2d, v1.2d}, [sp], #32;"
        "ldr x30, [sp], #16; ret",
        {},
        32,
    ),
    "a later case of a jump table": (
        "str x30, [sp, #-16]!; br x0; 1: ldr x30, [sp], #16; ret; HERE bl g; b 1b",
        {},
        0,
    ),
    "a call that loses the link register": ("HERE bl g; ret", {}, None),
    "an unbalanced return": ("HERE sub sp, sp, #16; ret", {}, None),
}


@pytest.mark.parametrize("case", X86_FRAMES)
def test_x86_frame_has_a_rule_if_it_is_proven(tmp_path, case):
    body, registers, expected = X86_FRAMES[case]

    assert found_at(tmp_path, X86_64, padded(body), **registers) == expected


@pytest.mark.parametrize("case", ARM64_FRAMES)
def test_arm64_frame_has_a_rule_if_it_is_proven(tmp_path, case):
    body, registers, expected = ARM64_FRAMES[case]

    source = ".arch armv8.3-a;" + padded(body)
    assert found_at(tmp_path, ARM64, source, **registers) == expected


def test_function_without_a_symbol_is_found_after_another(tmp_path):
    source = padded("ret") + ".p2align 4; push %rbx; HERE pop %rbx; ret;"

    assert found_at(tmp_path, X86_64, source) == 8


def test_piece_of_another_function_is_not_confirmed_by_the_next(tmp_path):
    source = padded("ret") + "HERE call abort@PLT; xor %eax, %eax; ret;"

    assert found_at(tmp_path, X86_64, source) is None


def test_branch_that_is_never_taken_gives_the_next_function_no_rules(tmp_path):
    first = "push %rbx; ja 1f; pop %rbx; ret; 1:"
    second = "push %rbp; HERE call g@PLT; pop %rbp; ret;"
    source = ".globl f; .type f, %function; f:;" + first + second

    assert found_at(tmp_path, X86_64, source) == 8


def test_stack_pointer_is_found_in_an_aligned_frame(tmp_path):
    body = "mov %rsp, %rax; and $-64, %rsp; push %rax; xor %eax, %eax; HERE pop %rsp; ret"
    prober = linked(tmp_path, X86_64, padded(body.replace("HERE", HERE)))

    assert prober.callers(here(tmp_path), [STACK + 16, 0, MARKS + 0x21])[1] == [("/marks", 0x20)]


def test_caller_gets_the_register_that_was_saved(tmp_path):
    body = f"push %rbx; mov %rdi, %rbx; {HERE} pop %rbx; ret"
    prober = linked(tmp_path, X86_64, OUTER + padded(body))
    words = [STACK + 24, BASE + prober.symbols["outer"].start + 1, 0, MARKS + 0x31]

    assert prober.callers(here(tmp_path), words, bx=STACK + 16)[1][1:] == [("/marks", 0x30)]


def test_slot_that_was_popped_is_not_used_by_the_next_frame(tmp_path):
    body = f"push %rbx; pop %rbx; jmp 1f; 1: push %rax; push %rax; {HERE} add $16, %rsp; ret"
    prober = linked(tmp_path, X86_64, OUTER + padded(body))
    words = [0, 0, BASE + prober.symbols["outer"].start + 1, MARKS + 0x31]

    assert prober.callers(here(tmp_path), words, bx=STACK + 24)[1][1:] == [("/marks", 0x30)]


WRONG_CFI = {
    "empty": ("push %rbx; HERE pop %rbx; ret", 8),
    "empty, and not to be proven": ("push %rbx; HERE ret", None),
    "without its epilogue": ("push %rbx; .cfi_adjust_cfa_offset 8; pop %rbx; HERE ret", 0),
    "that does not fit": (
        "push %rbx; .cfi_escape 0x0f, 4, 0x77, 31, 0x40, 0x1a; HERE pop %rbx; .cfi_def_cfa %rsp, 8;"
        "ret",
        8,
    ),
    "of a longjmp": (
        "nop; .cfi_def_cfa %rsp, 0; .cfi_offset %rip, 16; .cfi_offset %rsp, 8; HERE jmp *%rdx",
        None,
    ),
    "of a return to a handler": (
        "push %rax; .cfi_offset %rax, -16; push %rdx; .cfi_offset %rdx, -24;"
        ".cfi_def_cfa_offset 24; HERE jmp *%rcx",
        None,
    ),
}


@pytest.mark.parametrize("case", WRONG_CFI)
def test_cfi_gives_way_to_the_instructions(tmp_path, case):
    body, expected = WRONG_CFI[case]
    source = function("f", f".cfi_startproc; {'nop;' * 16} {body}; .cfi_endproc")

    assert found_at(tmp_path, X86_64, source) == expected


def test_throw_keeps_its_rules_until_it_installs_the_handler(tmp_path):
    body = """.cfi_startproc; push %rax; push %rdx; .cfi_def_cfa_offset 24
        .cfi_offset %rax, -16; .cfi_offset %rdx, -24
        call search@PLT; call install@PLT; call 1f; jmp *%rcx; .cfi_endproc"""
    prober = linked(tmp_path, X86_64, function("f", body) + "1: nop; ret;" + OTHER_CODE)
    start = prober.symbols["f"].start

    assert [prober.return_address_at(start + at) for at in (2, 7, 12, 17)] == [16, None, None, None]


@pytest.mark.parametrize(("last", "has_caller"), [("ret", False), ("call abort@PLT", True)])
def test_start_of_a_function_is_a_return_address_only_after_a_call(tmp_path, last, has_caller):
    before = function("before", f".cfi_startproc; {last}; .cfi_endproc")
    planted = function("planted", ".cfi_startproc; ret; .cfi_endproc")
    prober = linked(tmp_path, X86_64, before + planted)
    start = prober.symbols["planted"].start

    assert bool(prober.callers(start, [BASE + start, 0])[1]) == has_caller
    assert prober.return_address_at(start - 1) == 0


EXPRESSIONS = {
    # breg7 8; breg9 0; lit8; mul; plus; deref; plus_uconst 8
    "indexed": ("0x0f, 10, 0x77, 8, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8", 0x40),
    # breg7 16; const1s -8; minus
    "with constants": ("0x0f, 5, 0x77, 16, 0x09, 0xf8, 0x1c", 0x20),
    # The return address is at the CFA, less 16, where the CFA is rsp + 24.
    "from the CFA": ("0x0e, 24, 0x10, 16, 2, 0x40, 0x1c", 0x10),
}


@pytest.mark.parametrize("case", EXPRESSIONS)
def test_expression_is_evaluated(tmp_path, case):
    escape, expected = EXPRESSIONS[case]
    source = function("f", f".cfi_startproc; .cfi_escape {escape}; hlt; .cfi_endproc")
    prober = linked(tmp_path, X86_64, source)
    words = [0, MARKS + 0x11, MARKS + 0x21, STACK + 32, MARKS + 0x41]

    assert prober.callers(prober.symbols["f"].start, words, r9=2)[1] == [("/marks", expected)]


@pytest.mark.parametrize("architecture", [X86_64, ARM64])
@pytest.mark.parametrize("flags", [(), ("-gdwarf-5", "-Wl,--compress-debug-sections=zlib")])
def test_debug_frame_is_read(tmp_path, architecture, flags):
    column = {X86_64: 16, ARM64: 30}[architecture]
    body = f".cfi_startproc; .cfi_def_cfa_offset 48; .cfi_offset {column}, -8; 1: nop; .cfi_endproc"
    # Enough of them that compression pays.
    source = ".cfi_sections .debug_frame;" + "".join(function(f"f{n}", body) for n in range(50))
    prober = linked(tmp_path, architecture, source, *flags)

    assert prober.return_address_at(prober.symbols["f7"].start) == 40


def library_path(name):
    return Path(run("c++", f"-print-file-name={name}").strip())


@pytest.mark.skipif(NATIVE is None, reason="stacks of this architecture are not unwound")
@pytest.mark.parametrize("name", ["libc.so.6", "libm.so.6", "libstdc++.so.6", "python"])
def test_instructions_never_contradict_the_compiler(name):
    maps = (Path(mapping.path) for mapping in psutil.Process().memory_maps())
    python = next((path for path in maps if path.name.startswith("libpython")), sys.executable)

    comparison = compare_with_cfi(
        os.path.realpath(python) if name == "python" else library_path(name)
    )

    assert comparison.contradictions == []
    assert comparison.derived > 0.8 * comparison.described


@pytest.mark.parametrize("name", ["libc.so.6", "libm.so.6", "libstdc++.so.6"])
def test_arm64_instructions_never_contradict_the_compiler(name):
    path = Path("/usr/aarch64-linux-gnu/lib", name)
    if not path.exists():
        pytest.skip("arm64's libraries are installed on x86 under Debian alone")

    comparison = compare_with_cfi(path)

    assert comparison.contradictions == []
    assert comparison.derived > 0.9 * comparison.described


@pytest.mark.parametrize("target", ["x86_64", "aarch64"])
@pytest.mark.parametrize("level", ["-O0", "-O2", "-Os"])
def test_every_shape_of_frame_is_proven_in_a_stripped_library(tmp_path, target, level):
    command = ["clang", f"--target={target}-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-shared"]
    command += ["-fPIC", "-s", "-fasynchronous-unwind-tables", level, WORKLOADS / "shapes.c"]
    subprocess.run([*command, "-o", tmp_path / "file"], check=True)

    comparison = compare_with_cfi(tmp_path / "file")

    assert comparison.contradictions == []
    # Without optimisation, no return is found from the one jump that all computed gotos share.
    assert comparison.derived > (0.85 if level == "-O0" else 0.97) * comparison.described


def test_file_without_section_headers_is_analysed(tmp_path):
    linked(tmp_path, X86_64, padded("push %rbx; pop %rbx; ret"))
    content = bytearray((tmp_path / "file").read_bytes())
    content[0x28:0x30] = bytes(8)  # e_shoff

    table = Table(build_table(ElfFile(io.BytesIO(content))))

    assert 16 in {rule.cfa.offset for rule in table.rules if rule}


def test_layers_of_rows_cover_each_other_as_they_are_told():
    rng, rows, expected = random.Random(1), Rows(X86_64, [Segment(0, 200, 0)]), {}
    for layer in range(1, 300):
        replaces, erases = rng.choice([(False, False), (True, False), (True, True)])
        edges = sorted(rng.sample(range(200), 6))
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            if erases:
                rows.erase(start, end)
            else:
                rows.infer(start, end, RuleKind.ORDINARY, (RSP, layer))
            for address in range(start, end):
                if replaces or expected.get(address) is None:
                    expected[address] = None if erases else layer
        rows.settle(replaces=replaces)

        table = Table(rows.pack())
        assert {at: table.at(at) and table.at(at).cfa.offset for at in expected} == expected
        in_gaps = [at for start, end in rows.gaps(0, 200) for at in range(start, end)]
        assert in_gaps == [at for at in range(200) if expected.get(at) is None]


HOSTILE = {
    "noise": lambda size: random.Random(1).randbytes(size),
    # Each piece is a guess, and leads through all the later ones to a refutation.
    "a chain of jumps": lambda size: b"\x50\xeb\x00" * (size // 3) + b"\xc3",
    "branches back": lambda size: b"\x50\x75\xfa" * (size // 3),
    "calls": lambda size: b"\x50\xe8\x01\0\0\0\xc3" * (size // 7),
    "padding": lambda size: b"\x74\x00\xff\xd0" * 1000 + b"\x90" * size,
}


@pytest.mark.parametrize("case", HOSTILE)
def test_work_is_bounded_by_the_size_of_the_code(case):
    code = HOSTILE[case](90_000)
    analysis = Analysis(Rows(X86_64, [Segment(0, len(code), 0)]))
    before = analysis.steps_left

    analysis.derive(code, 0)

    assert 0 < before - analysis.steps_left < 30 * len(code)
