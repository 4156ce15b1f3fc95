"""Finds the targets of a kernel module's calls, which the loader would fill in."""

from opcore.elf.file import ElfFile, parsing
from opcore.elf.functions import symbol_entries

_STT_FUNC, _STT_SECTION = 2, 3
# x86 counts from the end of the 4-byte field, which addends make up for.
_ADDEND_BIAS = {"EM_X86_64": 4}


def relocation_targets(elf: ElfFile, function: bytes, code: bytes) -> dict[int, tuple[bytes, int]]:
    """Map each relocated offset in the function to a symbol's name and the distance from it.

    `code` tells apart static functions of one name. Raises DamagedElf.
    """
    with parsing():
        table = elf.section(".symtab")
        if table is None:
            return {}
        names = elf.contents(elf.sections[table.link])
        symbols = list(symbol_entries(elf, table))
        functions = [symbol for symbol in symbols if symbol[1] & 15 == _STT_FUNC]

        def name_at(position: int) -> bytes:
            return names[position : names.index(0, position)]

        def target(symbol_index: int, distance: int) -> tuple[bytes, int]:
            name, info, _, section, _, _ = symbols[symbol_index]
            if info & 15 != _STT_SECTION:
                return name_at(name), distance
            for name, _, _, index, start, size in functions:
                if index == section and start <= distance < start + size:
                    return name_at(name), distance - start
            return elf.sections[section].name.encode(errors="surrogateescape"), distance

        definitions = [
            (index, start)
            for name, _, _, index, start, _ in functions
            if names.startswith(function + b"\0", name)
            if elf.read(elf.sections[index].file_offset + start, len(code)) == code
        ]
        if len(definitions) != 1:
            return {}
        [(own_section, start)] = definitions
        bias, index_shift = _ADDEND_BIAS.get(elf.machine, 0), 32 if elf.is_64_bit else 8
        return {
            offset - start: target(info >> index_shift, addend + bias)
            for section in elf.sections
            if section.type == "SHT_RELA" and section.info == own_section
            for offset, info, addend in elf.layout("IIi", "QQq").iter_unpack(elf.contents(section))
            if 0 <= offset - start < len(code)
        }
