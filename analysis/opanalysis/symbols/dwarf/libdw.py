"""The part of elfutils' libdw that opctl calls, declared for ctypes."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_long, c_size_t, c_ssize_t, c_uint, c_uint64, c_void_p
from typing import Any

DW_TAG_INLINED_SUBROUTINE = 0x1D
# Lexical, try and catch blocks, which may hold inlined calls.
BLOCK_TAGS = frozenset((0x0B, 0x32, 0x25))
DW_AT_NAME = 0x03
DW_AT_STMT_LIST = 0x10
DW_AT_COMP_DIR = 0x1B
DW_AT_PRODUCER = 0x25
DW_AT_DECL_FILE = 0x3A
DW_AT_CALL_FILE = 0x58
DW_AT_CALL_LINE = 0x59
DW_AT_LINKAGE_NAME = 0x6E
DW_AT_DWO_NAME = 0x76
DW_AT_MIPS_LINKAGE_NAME = 0x2007
DW_AT_GNU_DWO_NAME = 0x2130
DW_UT_SKELETON = 4


class Die(ctypes.Structure):
    _fields_ = (("addr", c_void_p), ("cu", c_void_p), ("abbrev", c_void_p), ("padding", c_long))


class Attribute(ctypes.Structure):
    _fields_ = (("code", c_uint), ("form", c_uint), ("valp", c_void_p), ("cu", c_void_p))


class SectionHeader(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_uint32),
        ("type", ctypes.c_uint32),
        ("flags", c_uint64),
        ("address", c_uint64),
        ("rest", c_uint64 * 5),
    )


class SectionData(ctypes.Structure):
    _fields_ = (("buffer", c_void_p), ("type", c_int), ("version", c_uint), ("size", c_size_t))


class DwflCallbacks(ctypes.Structure):
    _fields_ = (
        ("find_elf", c_void_p),
        ("find_debuginfo", c_void_p),
        ("section_address", c_void_p),
        ("debuginfo_path", c_void_p),
    )


FunctionVisitor = ctypes.CFUNCTYPE(c_int, POINTER(Die), c_void_p)
# It is passed arguments, which a callback that never finds anything need not declare.
FileFinder = ctypes.CFUNCTYPE(c_int)

_DIE, _ATTRIBUTE, _WORD = POINTER(Die), POINTER(Attribute), POINTER(c_uint64)
_HANDLE, _SIZE = POINTER(c_void_p), POINTER(c_size_t)
# The type of the result, then those of the arguments.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "dwarf_attr_integrate": (c_void_p, _DIE, c_uint, _ATTRIBUTE),
    "dwarf_begin": (c_void_p, c_int, c_int),
    "dwarf_child": (c_int, _DIE, _DIE),
    "dwarf_cu_info": (c_int, c_void_p, c_void_p, POINTER(ctypes.c_uint8), _DIE, _DIE)
    + (c_void_p,) * 3,
    "dwarf_end": (c_int, c_void_p),
    "dwarf_errmsg": (c_char_p, c_int),
    "dwarf_filesrc": (c_char_p, c_void_p, c_size_t, c_void_p, c_void_p),
    "dwarf_formstring": (c_char_p, _ATTRIBUTE),
    "dwarf_formudata": (c_int, _ATTRIBUTE, _WORD),
    "dwarf_get_units": (c_int, c_void_p, c_void_p, _HANDLE, c_void_p, c_void_p, _DIE, _DIE),
    "dwarf_getarange_addr": (c_void_p, c_void_p, c_uint64),
    "dwarf_getarangeinfo": (c_int, c_void_p, _WORD, _WORD, _WORD),
    "dwarf_getaranges": (c_int, c_void_p, _HANDLE, _SIZE),
    "dwarf_getelf": (c_void_p, c_void_p),
    "dwarf_getfuncs": (c_ssize_t, _DIE, FunctionVisitor, c_void_p, c_ssize_t),
    "dwarf_getsrc_die": (c_void_p, _DIE, c_uint64),
    "dwarf_getsrcfiles": (c_int, _DIE, _HANDLE, _SIZE),
    "dwarf_getsrclines": (c_int, _DIE, _HANDLE, _SIZE),
    "dwarf_lineaddr": (c_int, c_void_p, _WORD),
    "dwarf_linecol": (c_int, c_void_p, POINTER(c_int)),
    "dwarf_lineno": (c_int, c_void_p, POINTER(c_int)),
    "dwarf_linesrc": (c_char_p, c_void_p, c_void_p, c_void_p),
    "dwarf_offdie": (c_void_p, c_void_p, c_uint64, _DIE),
    "dwarf_onesrcline": (c_void_p, c_void_p, c_size_t),
    "dwarf_ranges": (c_ssize_t, _DIE, c_ssize_t, _WORD, _WORD, _WORD),
    "dwarf_setalt": (None, c_void_p, c_void_p),
    "dwarf_siblingof": (c_int, _DIE, _DIE),
    "dwarf_tag": (c_int, _DIE),
    "dwfl_begin": (c_void_p, POINTER(DwflCallbacks)),
    "dwfl_end": (None, c_void_p),
    "dwfl_errmsg": (c_char_p, c_int),
    "dwfl_module_getdwarf": (c_void_p, c_void_p, _WORD),
    "dwfl_module_getelf": (c_void_p, c_void_p, _WORD),
    "dwfl_report_end": (c_int, c_void_p, c_void_p, c_void_p),
    "dwfl_report_offline": (c_void_p, c_void_p, c_char_p, c_char_p, c_int),
    # These are libelf's, which libdw brings along.
    "elf_getdata": (POINTER(SectionData), c_void_p, c_void_p),
    "elf_getident": (POINTER(ctypes.c_uint8), c_void_p, c_void_p),
    "elf_getshdrstrndx": (c_int, c_void_p, _SIZE),
    "elf_nextscn": (c_void_p, c_void_p, c_void_p),
    "elf_rawfile": (c_void_p, c_void_p, _SIZE),
    "elf_strptr": (c_char_p, c_void_p, c_size_t, c_size_t),
    "elf_getscn": (c_void_p, c_void_p, c_size_t),
    "gelf_getshdr": (c_void_p, c_void_p, POINTER(SectionHeader)),
    # And this is the C library's.
    "madvise": (c_int, c_void_p, c_size_t, c_int),
}


class DwarfError(Exception):
    """libdw could not read something."""


def load(name: str) -> ctypes.CDLL:
    """Load the library. Raises OSError if it is missing, and AttributeError if it is too old."""
    library = ctypes.CDLL(name)
    for symbol, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(library, symbol)
        function.restype, function.argtypes = result, arguments
    return library


def last_error(library: ctypes.CDLL) -> DwarfError:
    return DwarfError(library.dwarf_errmsg(-1).decode(errors="replace"))
