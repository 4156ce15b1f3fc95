"""A file's DWARF, opened by libdw. A unit is read when an address first falls in it."""

import contextlib
import ctypes
import itertools
import mmap
import os
from collections.abc import Iterator
from ctypes import CDLL, c_size_t, c_uint64, c_void_p
from functools import cached_property

from opanalysis.symbols.dwarf import libdw as dw
from opanalysis.symbols.dwarf.libdw import Die, DwarfError
from opanalysis.symbols.dwarf.lineprogram import ByteOrder
from opanalysis.symbols.dwarf.ranges import RangeMap, ranges_of
from opanalysis.symbols.dwarf.unit import Unit

_DWARF_C_READ = 0
_EI_DATA, _ELFDATA2MSB = 5, 2
_MAX_INDEXED_UNITS = 64
_UNITS_BETWEEN_RELEASES = 64
# libdwfl's own search could go to the network, and would take files that we have not checked.
_FIND_NOTHING = dw.FileFinder(lambda: -1)


class DwarfFile:
    """An open file. `supplement` is the file to which dwz moved the shared parts of this one."""

    def __init__(
        self, libdw: CDLL, path: bytes, supplement: bytes | None, is_relocatable: bool
    ) -> None:
        self._libdw = libdw
        self._units: dict[int, Unit] = {}
        self._elf: int | None = None
        self._is_relocated = is_relocatable
        with contextlib.ExitStack() as self._resources:
            shared = supplement and self._open(supplement)
            self._dwarf = self._open_relocated(path) if is_relocatable else self._open(path)
            if shared:
                libdw.dwarf_setalt(self._dwarf, shared)
            self._resources = self._resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def section_address(self, index: int) -> int:
        """Return where libdwfl put a section of a relocatable file."""
        header = dw.SectionHeader()
        if not self._libdw.gelf_getshdr(self._libdw.elf_getscn(self._elf, index), header):
            raise DwarfError(f"there is no section {index}")
        return int(header.address)

    def unit_at(self, address: int) -> Unit | None:
        die = self._listed_unit(address) or self._all_units.find(address)
        if die is None:
            return None
        unit = self._units.pop(die.addr, None) or Unit(self._libdw, die, self._line_program)
        self._units[die.addr] = unit
        if len(self._units) > _MAX_INDEXED_UNITS:
            del self._units[next(iter(self._units))]
        return unit

    def _open(self, path: bytes) -> int:
        descriptor = os.open(path, os.O_RDONLY)
        self._resources.callback(os.close, descriptor)
        dwarf: int | None = self._libdw.dwarf_begin(descriptor, _DWARF_C_READ)
        if not dwarf:
            raise dw.last_error(self._libdw)
        self._resources.callback(self._libdw.dwarf_end, dwarf)
        return dwarf

    def _open_relocated(self, path: bytes) -> int:
        """Open a module through libdwfl, which applies the relocations that its DWARF needs."""
        libdw = self._libdw
        self._callbacks = dw.DwflCallbacks(
            find_debuginfo=ctypes.cast(_FIND_NOTHING, c_void_p),
            section_address=ctypes.cast(libdw.dwfl_offline_section_address, c_void_p),
        )
        session = libdw.dwfl_begin(self._callbacks)
        self._resources.callback(libdw.dwfl_end, session)
        module = libdw.dwfl_report_offline(session, b"module", path, -1)
        libdw.dwfl_report_end(session, None, None)
        dwarf: int | None = module and libdw.dwfl_module_getdwarf(module, c_uint64())
        if not dwarf:
            raise DwarfError(libdw.dwfl_errmsg(-1).decode(errors="replace"))
        self._elf = libdw.dwfl_module_getelf(module, c_uint64())
        return dwarf

    def _line_program(self, program_offset: int) -> tuple[memoryview, ByteOrder]:
        """Return a program from libdw's own copy of .debug_line, which it has decompressed."""
        libdw, names, header = self._libdw, c_size_t(), dw.SectionHeader()
        elf, section = libdw.dwarf_getelf(self._dwarf), None
        libdw.elf_getshdrstrndx(elf, names)
        while (section := libdw.elf_nextscn(elf, section)) and libdw.gelf_getshdr(section, header):
            if libdw.elf_strptr(elf, names, header.name) in (b".debug_line", b".zdebug_line"):
                data = libdw.elf_getdata(section, None).contents
                content = memoryview((ctypes.c_char * data.size).from_address(data.buffer))
                is_big = libdw.elf_getident(elf, None)[_EI_DATA] == _ELFDATA2MSB
                return content.cast("B")[program_offset:], "big" if is_big else "little"
        raise DwarfError("there is no .debug_line")

    def _listed_unit(self, address: int) -> Die | None:
        """Find a unit through .debug_aranges, which touches no other unit."""
        entry = self._libdw.dwarf_getarange_addr(self._aranges, address)
        start, unit_offset, die = c_uint64(), c_uint64(), Die()
        if not entry or self._libdw.dwarf_getarangeinfo(entry, start, None, unit_offset) != 0:
            return None
        if start.value == 0:  # Code that the linker discarded.
            return None
        return die if self._libdw.dwarf_offdie(self._dwarf, unit_offset, die) else None

    @cached_property
    def _aranges(self) -> c_void_p:
        """The table of .debug_aranges, or null if it is missing or damaged."""
        # dwarf_getaranges() would visit every unit's header in one go, and keep the pages.
        with contextlib.suppress(DwarfError):
            for _ in self._unit_entries():
                pass
        aranges = c_void_p()
        self._libdw.dwarf_getaranges(self._dwarf, aranges, c_size_t())
        return aranges

    @cached_property
    def _all_units(self) -> RangeMap[Die]:
        """The units by the ranges of their first entries, since clang writes no .debug_aranges."""
        return RangeMap(
            (*span, die) for die in self._unit_entries() for span in ranges_of(self._libdw, die)
        )

    def _unit_entries(self) -> Iterator[Die]:
        unit, is_empty = c_void_p(), True
        for count in itertools.count(1):
            if count % _UNITS_BETWEEN_RELEASES == 0:
                self._release_pages()
            die = Die()
            status = self._libdw.dwarf_get_units(self._dwarf, unit, unit, None, None, die, None)
            if status < 0:
                raise dw.last_error(self._libdw)
            if status > 0:
                break
            if die.addr:
                is_empty = False
                yield die
        if is_empty:
            raise DwarfError("it has no unit that can be read")

    def _release_pages(self) -> None:
        """Drop the file's pages. The kernel maps 64 KB around each byte read, which adds up."""
        if not self._is_relocated:  # Relocation changed the pages, so they must stay.
            size = c_size_t()
            start = self._libdw.elf_rawfile(self._libdw.dwarf_getelf(self._dwarf), size)
            self._libdw.madvise(start, size, mmap.MADV_DONTNEED)
