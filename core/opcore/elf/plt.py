"""Names PLT stubs by what they do: each jumps through a GOT slot, which a relocation fills.

The order of the stubs says nothing, since it differs between linkers and their options.

This covers x86-64, i386 and arm64, from GNU ld, lld and mold. Retpoline stubs and the parts that
run only for lazy binding get no name, nor does the stub of a stripped local indirect function.
"""

import itertools
import re
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opcore.elf.file import SHF_ALLOC, ElfFile, Section

PLT_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt")
_IRELATIVE = {"EM_X86_64": 37, "EM_386": 42, "EM_AARCH64": 1032}
_MAX_NAME_BYTES = 64 * 1024

_X86_STUB = re.compile(
    rb"(?:\xf3\x0f\x1e[\xfa\xfb])?"  # endbr, with -fcf-protection
    rb"(?:\x41\xbb....|\xb9....)?"  # mold's mov $index, %r11d or %ecx
    rb"\xf2?\xff([\x25\xa3])(....)",  # bnd jmp *slot, or *slot(%ebx)
    re.DOTALL,
)
_X86_ALIGNMENT, _X86_MAX_BYTES = 8, 16
_ARM64_BTI_C = 0xD503245F
_ARM64_MAX_BYTES = 24
_ARM64_HEADER_BYTES = 32


class _Jump(NamedTuple):
    """A stub's jump. In position-independent i386 code, `slot` counts from the GOT."""

    start: int
    slot: int
    is_from_got: bool = False
    end: int = 0  # on x86


class _Relocation(NamedTuple):
    table: Section
    symbol_index: int
    kind: int
    addend: int | None


def plt_stubs(elf: ElfFile, indirect: Mapping[int, bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Yield the start, size and name of each stub. `indirect` names what each resolver resolves."""
    if elf.machine not in _IRELATIVE:
        return
    is_arm64 = elf.machine == "EM_AARCH64"
    max_bytes = _ARM64_MAX_BYTES if is_arm64 else _X86_MAX_BYTES
    sizes: dict[_Jump, int] = {}
    for section in filter(None, map(elf.section, PLT_SECTIONS)):
        jumps = list((_arm64_jumps if is_arm64 else _x86_jumps)(elf, section))
        ends = [jump.start for jump in jumps[1:]] + [section.elf_address + section.size]
        for jump, end in zip(jumps, ends, strict=False):
            sizes[jump] = min(end - jump.start, max_bytes)
    if not sizes:
        return
    # Linkers disagree on which of these %ebx points to. The right one explains the most stubs.
    gots = [got.elf_address for got in map(elf.section, (".got.plt", ".got")) if got] or [0]
    choices = [[jump.slot + got * jump.is_from_got for jump in sizes] for got in gots]
    relocations = _relocations(elf, {slot for slots in choices for slot in slots})
    slots = max(choices, key=lambda slots: sum(slot in relocations for slot in slots))
    targets = _Targets(elf, indirect)
    for (jump, size), slot in zip(sizes.items(), slots, strict=True):
        if slot in relocations:
            name = targets.name(slot, relocations[slot])
            yield jump.start, size, name and name + b"@plt"


def jumps_through_slots(elf: ElfFile) -> Iterator[tuple[int, int]]:
    """Yield the range of each stub in which the stack is still as the call left it."""
    for section in filter(None, map(elf.section, PLT_SECTIONS)):
        if elf.machine == "EM_AARCH64":
            start = section.elf_address + _ARM64_HEADER_BYTES * (section.name == ".plt")
            yield start, section.elf_address + section.size
        else:
            yield from ((jump.start, jump.end) for jump in _x86_jumps(elf, section))


def _x86_jumps(elf: ElfFile, section: Section) -> Iterator[_Jump]:
    code = elf.contents(section)
    position = 0
    while position < len(code):
        if stub := _X86_STUB.match(code, position):
            start, is_from_got = section.elf_address + position, stub[1] == b"\xa3"
            is_from_rip = elf.machine == "EM_X86_64"
            slot = int.from_bytes(stub[2], "little", signed=is_from_rip or is_from_got)
            if is_from_rip:
                slot += section.elf_address + stub.end()
            yield _Jump(start, slot, is_from_got, section.elf_address + stub.end())
            position = stub.end() - 1
        position += _X86_ALIGNMENT - position % _X86_ALIGNMENT


def _arm64_jumps(elf: ElfFile, section: Section) -> Iterator[_Jump]:
    """Find `adrp x16, page` and `ldr x17, [x16, offset]`. Code is little-endian in any file."""
    code = elf.contents(section)
    words = struct.unpack_from(f"<{len(code) // 4}I", code)
    for index, (adrp, ldr) in enumerate(itertools.pairwise(words)):
        if adrp & 0x9F00001F == 0x90000010 and ldr & 0xFFC003FF == 0xF9400211:
            address = section.elf_address + 4 * index
            pages = (adrp >> 5 & 0x7FFFF) << 2 | adrp >> 29 & 3
            pages -= (pages & 1 << 20) << 1
            slot = ((address >> 12) + pages << 12) + (ldr >> 10 & 0xFFF) * 8
            has_landing_pad = index > 0 and words[index - 1] == _ARM64_BTI_C
            yield _Jump(address - 4 * has_landing_pad, slot)


def _relocations(elf: ElfFile, slots: set[int]) -> dict[int, _Relocation]:
    layouts: dict[str | int, struct.Struct] = {
        "SHT_REL": elf.layout("II", "QQ"),
        "SHT_RELA": elf.layout("III", "QQQ"),
    }
    kinds = 1 << (32 if elf.is_64_bit else 8)
    found = {}
    for table in elf.sections:
        if table.flags & SHF_ALLOC and (layout := layouts.get(table.type)):
            for batch in elf.batches(table, layout.size):
                for entry in layout.iter_unpack(batch):
                    if entry[0] in slots:
                        addend = entry[2] if table.type == "SHT_RELA" else None
                        symbol_index, kind = divmod(entry[1], kinds)
                        found[entry[0]] = _Relocation(table, symbol_index, kind, addend)
    return found


class _Targets:
    """Names the function whose address a relocation puts in a slot."""

    def __init__(self, elf: ElfFile, indirect: Mapping[int, bytes]) -> None:
        self._elf = elf
        self._indirect = indirect
        self._name_field = elf.layout("I12x", "I20x")
        self._tables: dict[int, tuple[bytes, bytes]] = {}

    def name(self, slot: int, relocation: _Relocation) -> bytes:
        elf = self._elf
        if relocation.kind == _IRELATIVE[elf.machine]:
            resolver = relocation.addend
            if resolver is None:  # Without an addend of its own, it finds one in the slot.
                word = elf.layout("I", "Q")
                (resolver,) = word.unpack(elf.read_loaded(slot, word.size))
            return self._indirect.get(resolver, b"")
        if not relocation.symbol_index:
            return b""
        if (link := relocation.table.link) not in self._tables:
            table = elf.sections[link]
            self._tables[link] = elf.contents(table), elf.contents(elf.sections[table.link])
        symbols, names = self._tables[link]
        field = self._name_field
        (name_at,) = field.unpack_from(symbols, relocation.symbol_index * field.size)
        return names[name_at : names.index(0, name_at, name_at + _MAX_NAME_BYTES)]
