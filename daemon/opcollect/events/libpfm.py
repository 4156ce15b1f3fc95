"""libpfm4, which knows each CPU's own events. Import this late: ctypes costs memory."""

import ctypes
import functools
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from typing import NamedTuple

from opcollect.events.codes import Code

LIBRARY = "libpfm.so.4"
_OS_NONE, _OS_PERF_EVENT = 0, 1
_KERNEL_AND_USER = 0x1 | 0x8
_CORE_PMU, _UNCORE_PMU = 1, 2
_UNIT_MASK = 1
_NOT_SUPPORTED, _INVALID = -1, -2


class Pmu(NamedTuple):
    name: str
    is_core: bool
    first_event: int
    description: str = ""


class Mask(NamedTuple):
    name: str
    description: str
    code: int
    is_default: bool = False


class Entry(NamedTuple):
    """One event. `modifiers` are what it takes besides masks, such as c for a threshold."""

    pmu: Pmu
    name: str
    description: str
    masks: list[Mask]
    modifiers: list[str]
    code: int = 0


class Refused(Exception):
    """The library cannot encode this, for the reason that it gives."""


class NoDriver(Exception):
    """The library knows the event, but finds no PMU for it in sysfs."""


# The layouts of perfmon/pfmlib.h. Each carries its size, so later libraries accept them too.
class _PmuInfo(ctypes.Structure):
    _fields_ = (
        *[(name, c_char_p) for name in ("name", "description")],
        ("size", c_size_t),
        *[(name, c_int) for name in ("pmu", "type", "events", "first_event")],
        ("unused", c_int * 3),
        ("is_present", c_uint32, 1),
    )


class _EventInfo(ctypes.Structure):
    _fields_ = (
        *[(name, c_char_p) for name in ("name", "description", "equivalent")],
        ("size", c_size_t),
        ("code", c_uint64),
        *[(name, c_int) for name in ("pmu", "data_type", "index", "attributes")],
        ("unused", c_int * 2),
    )


class _AttributeInfo(ctypes.Structure):
    _fields_ = (
        *[(name, c_char_p) for name in ("name", "description", "equivalent")],
        ("size", c_size_t),
        ("code", c_uint64),
        ("type", c_int),
        ("unused", c_int * 2),
        ("is_default", c_uint32, 1),
        ("default", c_uint64),
    )


class _PerfEventAttr(ctypes.Structure):
    _fields_ = (
        ("type", c_uint32),
        ("size", c_uint32),
        ("config", c_uint64),
        ("sampling_and_flags", c_uint64 * 5),
        ("config1", c_uint64),
        ("config2", c_uint64),
        ("room_to_grow", c_uint64 * 32),
    )


class _Encoding(ctypes.Structure):
    _fields_ = (
        ("attr", c_void_p),
        ("full_name", c_void_p),
        ("size", c_size_t),
        ("unused", c_int * 4),
    )


class Library:
    """The PMUs that libpfm recognises in this CPU, whether or not the kernel drives them."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.pfm_strerror.restype = c_char_p
        self.pmus = dict(self._present_pmus()) if library.pfm_initialize() == 0 else {}

    def find(self, name: str) -> Entry | None:
        index = self._library.pfm_find_event(name.encode())
        return self._entry(index) if index >= 0 else None

    def entries(self) -> Iterator[Entry]:
        for pmu in self.pmus.values():
            index = pmu.first_event
            while index >= 0:
                if entry := self._entry(index):
                    yield entry
                index = self._library.pfm_get_event_next(index)

    def encode(self, entry: Entry, masks: list[str]) -> Code:
        """Return the event's codes. The library's flags are dropped, as they exclude guests."""
        text = ":".join([f"{entry.pmu.name}::{entry.name}", *masks])
        attr = _PerfEventAttr()
        encoding = _Encoding(attr=ctypes.addressof(attr), size=sizeof(_Encoding))
        status = self._library.pfm_get_os_event_encoding(
            text.encode(), _KERNEL_AND_USER, _OS_PERF_EVENT, byref(encoding)
        )
        if status == _NOT_SUPPORTED and not entry.pmu.is_core:
            raise NoDriver
        if status != 0:
            raise Refused(_text(self._library.pfm_strerror(status)))
        return Code(attr.type, attr.config, attr.config1, attr.config2)

    def _present_pmus(self) -> Iterator[tuple[int, Pmu]]:
        number, status = 0, 0
        while status != _INVALID:  # The answer past the last number, which grows with each release.
            number += 1
            info = _PmuInfo(size=sizeof(_PmuInfo))
            status = self._library.pfm_get_pmu_info(number, byref(info))
            if status == 0 and info.is_present and info.type in (_CORE_PMU, _UNCORE_PMU):
                name, is_core = _text(info.name), info.type == _CORE_PMU
                yield number, Pmu(name, is_core, info.first_event, _text(info.description))

    def _entry(self, index: int) -> Entry | None:
        info = _EventInfo(size=sizeof(_EventInfo))
        status = self._library.pfm_get_event_info(index, _OS_NONE, byref(info))
        if status != 0 or info.pmu not in self.pmus:
            return None
        pmu = self.pmus[info.pmu]
        entry = Entry(pmu, _text(info.name), _text(info.description), [], [], info.code)
        for number in range(info.attributes):
            part = _AttributeInfo(size=sizeof(_AttributeInfo))
            if self._library.pfm_get_event_attr_info(index, number, _OS_NONE, byref(part)) != 0:
                continue
            if part.type == _UNIT_MASK:
                words = _text(part.name), _text(part.description)
                entry.masks.append(Mask(*words, part.code, bool(part.is_default)))
            else:
                entry.modifiers.append(_text(part.name))
        return entry


def load() -> Library | None:
    """Return the library, or None. Its absence is not cached: installing it needs no restart."""
    try:
        return _opened(LIBRARY)
    except OSError:
        return None


@functools.cache
def _opened(name: str) -> Library:
    return Library(ctypes.CDLL(name))


def _text(value: bytes | None) -> str:
    return " ".join((value or b"").decode(errors="replace").split())
