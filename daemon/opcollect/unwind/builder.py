"""Makes the unwind table of one ELF file. It runs in the inspector.

Each source of rules fills what the earlier ones left open:

1. .eh_frame, which covers nearly all compiled code.
2. .gopclntab, for Go 1.17 and later. A stack ends where Go switches stacks.
3. Known sequences: PLTs, the dynamic loader's entry, and arm64's signal trampoline.
4. .debug_frame of the file itself, never of a separate debug file.
5. The instructions, for assembly without CFI and for code built without unwind tables.

A CFI expression is used if it comes down to a register or the CFA plus an offset, perhaps
dereferenced and with a constant added. The CFA's may also be indexed by a register.

CFI is overruled in three cases, and never by a function's name. An FDE that claims no frame is
dropped if its code changes the frame. An unusual FDE is replaced by the rules that can be proven:
one whose expression does not fit, whose CFA is based on memory or on a register other than the
stack or frame pointer, or that describes no epilogue. And jumps.py removes the rules of non-local
jumps.
"""

import contextlib
from collections.abc import Iterator

from opcollect.unwind import arm64, go, jumps, x86
from opcollect.unwind.analysis import MAX_CODE_BYTES, Analysis
from opcollect.unwind.cfi import Suspicion, read_frames
from opcollect.unwind.code import Code
from opcollect.unwind.decoding import changes_frame
from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import Architecture
from opcore.elf.file import SHF_ALLOC, DamagedElf, ElfFile, parsing
from opcore.elf.unwind import debug_frame, eh_frame_segment

_ARCHITECTURES = {
    "EM_X86_64": (Architecture.X86_64, x86.infer_rules),
    "EM_AARCH64": (Architecture.ARM64, arm64.infer_rules),
}
_ENTRY_BYTES = 24  # of a symbol, and of a relocation
_MAX_SEED_TABLES = 8
# Smaller gaps are nearly all the padding between functions, and there is one for each of those.
_MIN_GAP_BYTES = 16
# Some compilers make every FDE unusual. Those are nearly right, so not worth a long wait.
_MAX_REDONE_BYTES = 16 << 20

_Suspects = list[tuple[int, int, int]]


def build_table(elf: ElfFile, *, uses_cfi: bool = True) -> bytes:
    """Return the table, which is empty if nothing is known of the frames. Raises DamagedElf.

    Without `uses_cfi` all rules come from the instructions, so that the two can be compared.
    """
    if elf.machine not in _ARCHITECTURES or not elf.is_64_bit or elf.byte_order != "<":
        return b""
    architecture, infer_rules = _ARCHITECTURES[elf.machine]
    suspects: _Suspects = []
    with parsing():
        code, rows = Code(elf, architecture), Rows(architecture, elf.code_segments())
        if uses_cfi and (place := eh_frame_segment(elf)):
            suspects = read_frames(elf.read(place.file_offset, place.size), place.elf_address, rows)
        rows.settle()
    with _layer(rows):
        go.infer_rules(elf, rows)
    with _layer(rows):
        infer_rules(elf, rows)
    with _layer(rows):
        if uses_cfi:
            suspects += read_frames(debug_frame(elf), 0, rows, is_debug_frame=True)
    analysis = Analysis(rows)
    with _layer(rows, replaces=True):
        _withdraw_wrong_rules(code, rows, analysis, suspects)
    with _layer(rows):
        _add_seeds(elf, analysis)
    with _layer(rows):
        _fill_gaps(code, rows, analysis)
    with _layer(rows, replaces=True):
        _redo_unusual(code, analysis, suspects)
    with _layer(rows, replaces=True):
        jumps.mark_false_returns(code, rows)
    return rows.pack() if rows else b""


@contextlib.contextmanager
def _layer(rows: Rows, *, replaces: bool = False) -> Iterator[None]:
    """Settle the rules that the block adds. Damage that it meets costs only the rest of them."""
    with contextlib.suppress(DamagedElf), parsing():
        yield
    with parsing():
        rows.settle(replaces=replaces)


def _withdraw_wrong_rules(code: Code, rows: Rows, analysis: Analysis, suspects: _Suspects) -> None:
    after_switch = {
        end
        for start, end, suspicion in suspects
        if suspicion == Suspicion.SWITCHES_CONTEXT and jumps.runs_on(code, start, end)
    }
    for start, end, suspicion in suspects:
        if start in after_switch:
            rows.forbid(start, end)
        elif suspicion == Suspicion.HANDLES_EXCEPTIONS:
            jumps.forbid_end_of_throw(code, rows, start, end)
        elif suspicion == Suspicion.UNUSUAL:
            analysis.add_function(start)
        elif suspicion == Suspicion.EMPTY:
            content = code.read(start, min(end, start + MAX_CODE_BYTES))
            if changes_frame(code.architecture, content):
                rows.erase(start, end)
                analysis.add_function(start, end - start)


def _add_seeds(elf: ElfFile, analysis: Analysis) -> None:
    tables = [
        section
        for section in elf.sections
        if section.type in ("SHT_SYMTAB", "SHT_DYNSYM")
        or (section.type == "SHT_RELA" and section.flags & SHF_ALLOC)
    ]
    for table in tables[:_MAX_SEED_TABLES]:
        add = analysis.add_relocations if table.type == "SHT_RELA" else analysis.add_symbols
        for batch in elf.batches(table, _ENTRY_BYTES):
            add(batch)


def _fill_gaps(code: Code, rows: Rows, analysis: Analysis) -> None:
    for first, last in code.ranges():
        for start, end in rows.gaps(first, last, _MIN_GAP_BYTES):
            for piece in range(start, end, MAX_CODE_BYTES):
                _derive(code, analysis, piece, min(piece + MAX_CODE_BYTES, end), guesses=True)


def _redo_unusual(code: Code, analysis: Analysis, suspects: _Suspects) -> None:
    left = _MAX_REDONE_BYTES
    for start, end, suspicion in suspects:
        if suspicion == Suspicion.UNUSUAL and end - start <= min(left, MAX_CODE_BYTES):
            left -= end - start
            _derive(code, analysis, start, end, guesses=False)


def _derive(code: Code, analysis: Analysis, start: int, end: int, *, guesses: bool) -> None:
    if analysis.steps_left > 0:
        analysis.derive(code.read(start, end), start, guesses=guesses)
