"""Compares a file that has the right build ID with what was kept of the file that ran.

A build ID can be set by hand, and it survives a patch, so two builds may share one.

A binary must have the same code, by a CRC of its executable sections, and a debug file must list
the same sections. If the file that ran had DWARF, its line table and the start of .debug_str and
.debug_info must match too. For a stripped one, or kept symbols without checksums, it is only
checked that the functions and segments agree. That misses a rebuild that only moves lines and,
without checksums, some patches.
"""

import bisect
from collections import defaultdict

from opanalysis.symbols.files.candidate import Candidate, Content, OtherBuild
from opcore.elf import checksums
from opcore.elf.file import SHF_EXECINSTR, DamagedElf, ElfFile, parsing
from opcore.elf.functions import symbol_entries
from opcore.symboltable import Facts, SymbolTable

_STT_FUNC = 2
# In assembly, a symbol need not have the bounds of its unwind entry. So only many of them count.
_MAX_MISPLACED_SHARE = 0.1


def match(file: Candidate, table: SymbolTable, want: Content) -> bool:
    """Return True if checksums prove the wanted content, and False if it is merely plausible.

    Raises Unusable if the file is another build.
    """
    facts = table.facts
    with file.open() as elf:
        text, sampled_text = elf.section(".text"), facts.get("text_address")
        shift = text.elf_address - sampled_text if text and isinstance(sampled_text, int) else 0
        ranges = [(start + shift, size) for start, size in checksums.recorded_ranges(facts)]
        if ranges and Content.CODE in file.contents:
            _compare_code(elf, ranges, facts.get("code_crc"))
            if want is Content.CODE:
                return True
        elif ranges and sampled_text is not None and ranges != checksums.code_ranges(elf):
            raise OtherBuild("its code has another size")
        if want is not Content.CODE:
            if "line_crc" in facts and "line_crc" in (theirs := checksums.dwarf_checksums(elf)):
                if checksums.dwarf_differs(facts, theirs):
                    raise OtherBuild("its lines or other debug data differ")
                return True
            if "debuglink_crc" in facts and file.crc == facts["debuglink_crc"]:
                return True
        if not ranges:
            _compare_segments(elf, table, shift, has_code=Content.CODE in file.contents)
        with parsing():
            _compare_functions(elf, table, shift)
    return False


def are_different_builds(one: Facts, other: Facts) -> bool:
    """Whether the facts are of two builds, so that their build ID proves nothing."""
    return checksums.dwarf_differs(one, other) or any(
        one[key] != other[key]
        for key in ("code_crc", "debuglink_crc")
        if key in one and key in other
        # Without section headers, the checksum covers whole segments.
        if ("text_address" in one) == ("text_address" in other)
    )


def _compare_code(elf: ElfFile, ranges: list[checksums.Range], crc: object) -> None:
    try:
        if checksums.code_crc(elf, ranges) == crc:
            return
    except DamagedElf:
        pass  # It has no code at those addresses.
    raise OtherBuild("its code differs")


def _compare_segments(elf: ElfFile, table: SymbolTable, shift: int, *, has_code: bool) -> None:
    """Compare where the code ends. patchelf may move the start of its segment."""
    ends = {segment.elf_address + segment.size + shift for segment in table.segments}
    if has_code:
        fits = ends <= {segment.elf_address + segment.size for segment in elf.code_segments()}
    else:
        fits = all(
            start + size <= max(ends, default=start + size)
            for start, size in checksums.code_ranges(elf)
        )
    if not fits:
        raise OtherBuild("its code has another size")


def _compare_functions(elf: ElfFile, table: SymbolTable, shift: int) -> None:
    """Raise OtherBuild if functions that both have differ. Either side may be stripped."""
    functions, has_symtab = _functions_in(elf)
    misplaced = compared = 0
    for start, sizes_by_name in functions.items():
        if not (sizes := set(filter(None, sizes_by_name.values()))):
            continue
        index = bisect.bisect_right(table.starts, start - shift) - 1
        if index < 0 or start - shift >= (kept := table[index]).end:
            continue
        compared += 1
        if kept.start != start - shift or not kept.name or kept.name.endswith("@plt"):
            misplaced += kept.start != start - shift or kept.end - kept.start not in sizes
            continue
        size = sizes_by_name.get(kept.name.encode(errors="surrogateescape"))
        if size is None and has_symtab:
            raise OtherBuild(f"it has another function in the place of {kept.name}")
        if size and size != kept.end - kept.start:
            raise OtherBuild(f"its {kept.name} has another size")
    if misplaced > _MAX_MISPLACED_SHARE * compared:
        raise OtherBuild("its functions lie elsewhere")


def _functions_in(elf: ElfFile) -> tuple[dict[int, dict[bytes, int]], bool]:
    """Return the size by name at each address of code, and whether they come from a .symtab."""
    tables = {section.type: section for section in elf.sections}
    symbols = tables.get("SHT_SYMTAB") or tables.get("SHT_DYNSYM")
    found: dict[int, dict[bytes, int]] = defaultdict(dict)
    if symbols:
        code = {index for index, one in enumerate(elf.sections) if one.flags & SHF_EXECINSTR}
        names = elf.contents(elf.sections[symbols.link]).replace(b"@", b"\0") + b"\0"
        for name_at, info, _, index, start, size in symbol_entries(elf, symbols):
            if index in code:
                name = names[name_at : names.find(0, name_at, name_at + 65536)]
                found[start][name] = size if info & 15 == _STT_FUNC else 0
    return found, "SHT_SYMTAB" in tables
