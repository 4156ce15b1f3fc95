"""Collects the functions that ELF symbol tables name, and picks one name for each address.

Of aliases, the one shown is global or weak, then has the fewest leading underscores, then is the
shortest. A symbol without a size ends at the next function, or with its unwind entry or section.

A static function's source file comes from the STT_FILE entries. It is unknown after full LTO, for
Rust and Go, and for the last object that gold linked. With gold and lld, the statics of an object
without STT_FILE get the file of the object before it, unless a name repeats.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from functools import partial

from opcore.elf import aliases
from opcore.elf.aliases import are_structor_variants, split_names
from opcore.elf.file import SHF_EXECINSTR, DamagedElf, ElfFile, Section
from opcore.symboltable import OtherNames

_STT_NOTYPE, _STT_FUNC, _STT_FILE, _STT_GNU_IFUNC = 0, 2, 4, 10
_STB_LOCAL, _STB_GLOBAL, _STB_WEAK = 0, 1, 2
_FIRST_GLOBAL_INFO = _STB_GLOBAL << 4
_VISIBILITY_MASK = 3
_CODE_INFOS = frozenset(
    info for info in range(256) if info & 15 in (_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC)
)
# Linkers let names share their tails, but not to this extent.
_MAX_NAME_SHARING = 64
_GOLD_NOTE = ".note.gnu.gold-version"
# STT_FILE may also name an object, a Rust codegen unit, LTO's `<artificial>`, or all of Go.
_SOURCE_FILE = re.compile(rb"(?!go\.go$|crtstuff\.c$).{1,240}\.(?!o$|obj$|a$)[A-Za-z][\w+]{0,4}")

# A symbol's size, name and st_info, and its index in `Functions.files`.
_Function = tuple[int, bytes, int, int]


class Functions:
    """Functions by their start.

    `labels` have no size of their own, and hold the distance to the end of their section instead.
    `indirect` maps the resolver of each indirect function to the name that it resolves.
    `files` has the source file of each run of local symbols, or is empty where that is not known.
    Symbols that are not of internal linkage have the index 0.
    """

    def __init__(self) -> None:
        self.sized: dict[int, _Function] = {}
        self.labels: dict[int, _Function] = {}
        self.indirect: dict[int, bytes] = {}
        self.files = [b""]
        self._shared: dict[int, list[_Function]] = {}

    def add_file(self, elf: ElfFile) -> None:
        """Add .symtab and .dynsym. A relocatable file's sections overlap, so only .text counts."""
        code = {
            index: section.elf_address + section.size
            for index, section in enumerate(elf.sections)
            if section.flags & SHF_EXECINSTR and (elf.type != "ET_REL" or section.name == ".text")
        }
        for section in elf.sections:
            if section.type in ("SHT_SYMTAB", "SHT_DYNSYM"):
                self.add_table(elf, section, elf.contents(elf.sections[section.link]), code)

    def add_table(
        self, elf: ElfFile, table: Section, names: bytes, code: Mapping[int, int]
    ) -> None:
        """Add one symbol table. `code` maps the index of each section of code to its end.

        This loop sets the time for a large binary, so it calls as little as it can.
        """
        # A version, as in memcpy@GLIBC_2.14, is no part of the name.
        names = names.replace(b"@", b"\0") + b"\0"
        budget = _MAX_NAME_SHARING * len(names)
        sized, find = self.sized, names.find
        object_file = static_file = 0
        statics: list[bytes] = []
        for name_at, info, other, index, start, size in symbol_entries(elf, table):
            if index not in code or info not in _CODE_INFOS:
                if info == _STT_FILE:
                    if statics:
                        self._end_file(object_file, statics)
                    path = names[name_at : max(find(0, name_at, name_at + 4096), 0)]
                    object_file = static_file = self._begin_file(path)
                continue
            name_end = find(0, name_at)
            name = names[name_at:name_end]
            budget -= name_end - name_at
            if name_end < 0 or budget < 0:
                raise DamagedElf("the names of its symbols lie outside their table, or overlap")
            if info >= _FIRST_GLOBAL_INFO:
                file = 0
            elif other & _VISIBILITY_MASK:
                # lld puts an object's hidden symbols after its static ones. ThinLTO makes hidden
                # symbols of those statics that other objects have come to need.
                static_file, file = 0, object_file if b".llvm." in name else 0
            else:
                file = static_file
                if file and size:
                    statics.append(name)
            found = sized
            if not size:
                found, size, name = self.labels, code[index] - start, _label(name)
            if not name or start >= code[index]:
                continue
            function = size, name, info, file
            if (known := found.setdefault(start, function)) is not function and known != function:
                if found is not sized:
                    found[start] = min(known, function, key=_preference)
                elif (
                    name[:2] == b"_Z"
                    and known[2:] == function[2:]
                    and are_structor_variants(known[1], name)
                ):
                    found[start] = known if known[1] < name else function
                else:
                    self._shared.setdefault(start, [known]).append(function)
            if info & 15 == _STT_GNU_IFUNC:
                earlier = size, self.indirect.get(start, name), info, file
                self.indirect[start] = min(function, earlier, key=_preference)[1]
        self._end_file(object_file, statics)
        if elf.section(_GOLD_NOTE):
            # gold appends the symbols that it made local to those of the last object.
            self.files[object_file] = b""

    def _begin_file(self, path: bytes) -> int:
        """Return the index for the local symbols that follow an STT_FILE symbol."""
        if not path:
            return 0  # GNU ld writes this before the symbols that it made local, and those of LTO.
        name = path.rpartition(b"/")[2]
        self.files.append(name if _SOURCE_FILE.fullmatch(name) else b"")
        return len(self.files) - 1

    def _end_file(self, file: int, statics: list[bytes]) -> None:
        # gold and lld do not mark where an object without STT_FILE begins. A repeated name does.
        if len(set(statics)) < len(statics):
            self.files[file] = b""
        statics.clear()

    def choose_names(self, elf: ElfFile) -> dict[int, OtherNames]:
        """Pick the name to show at each address that has several, once all tables are added.

        Return, for each such address, what finds its aliases and possibly folded functions.
        """
        linker_may_fold = _linker_may_fold(elf)
        others: dict[int, OtherNames] = {}
        for start, functions in self._shared.items():
            size, shown, info, file = min(self.sized[start], *functions[1:], key=_preference)
            if file and any(function[3] != file for function in functions):
                file = 0
            self.sized[start] = size, shown, info, file
            others[start] = partial(_other_names, shown, size, functions, linker_may_fold)
        return others

    def add_unless_known(self, start: int, size: int, name: bytes) -> None:
        self.sized.setdefault(start, (size, name, _STT_FUNC, 0))

    def add_stub(self, start: int, size: int, name: bytes) -> None:
        if not name and start in self.labels:
            # lld moves an indirect function's symbol to its stub once the address is taken.
            name = self.labels[start][1].removesuffix(b"@plt") + b"@plt"
        if name or start not in self.sized:
            self.sized[start] = size, name, _STT_FUNC, 0


def symbol_entries(elf: ElfFile, table: Section) -> Iterator[tuple[int, ...]]:
    """Yield each symbol's st_name, st_info, st_other, st_shndx, st_value and st_size."""
    layout = elf.layout("IIIBBH", "IBBHQQ")
    entries = itertools.chain.from_iterable(
        map(layout.iter_unpack, elf.batches(table, layout.size))
    )
    if elf.is_64_bit:
        return entries
    return ((name, *rest, start, size) for name, start, size, *rest in entries)


def _linker_may_fold(elf: ElfFile) -> bool:
    """Whether the linker may be one that has --icf, which GNU ld has not.

    Stripping can remove the .comment in which lld and mold sign, but not their order of sections.
    """
    if elf.type == "ET_REL":
        return False
    text, constants = elf.section(".text"), elf.section(".eh_frame_hdr") or elf.section(".rodata")
    if not text or not constants or elf.section(_GOLD_NOTE):
        return True
    return constants.elf_address < text.elf_address


def _other_names(
    shown: bytes, size: int, functions: list[_Function], linker_may_fold: bool
) -> tuple[list[bytes], list[bytes]]:
    names = {function[1]: _linkage(function, size) for function in functions}
    return split_names(shown, names, linker_may_fold=linker_may_fold)


def _linkage(function: _Function, shown_size: int) -> int:
    size, _, info, file = function
    if size != shown_size or info & 15 != _STT_FUNC:
        return aliases.ALIAS
    if info >> 4 != _STB_LOCAL:
        return aliases.EXTERNAL
    return aliases.INTERNAL if file else aliases.HIDDEN


def _label(name: bytes) -> bytes:
    """Return the name that a symbol without a size gives to the code after it, if any."""
    # $x, $d and .L names mark places for the assembler, not functions.
    if name.startswith((b"$", b".L")) or name == b"_PROCEDURE_LINKAGE_TABLE_":
        return b""
    if name.endswith((b"$plt", b"$pltgot")):  # mold's names for its stubs.
        return name.rpartition(b"$")[0] + b"@plt"
    return name


def _preference(function: _Function) -> tuple[bool, int, int, bytes]:
    """Sort first, of several names for one address, the one that a programmer would write."""
    name = function[1]
    is_local = function[2] >> 4 not in (_STB_GLOBAL, _STB_WEAK)
    return is_local, len(name) - len(name.lstrip(b"_")), len(name), name
