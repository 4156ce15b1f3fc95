"""When a file was created, and how precise its timestamps are."""

import ctypes
import struct

from opcore.units import SECOND_NS

# The kernel stamps files with the time of its last tick, and ticks at least 100 times a second.
TICK_NS = SECOND_NS // 100

_AT_EMPTY_PATH, _STATX_BTIME = 0x1000, 0x800
# struct statx, with its fields stx_mask and stx_btime.
_STATX = struct.Struct("=I76xqI164x")


def birth_ns(descriptor: int) -> int | None:
    """Return when an open file was created, or None if its file system does not say.

    Unlike the modification time, this cannot be set, so a copy never inherits it.
    """
    status = ctypes.create_string_buffer(_STATX.size)
    if ctypes.CDLL(None).statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, status):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(status.raw)
    return seconds * SECOND_NS + nanoseconds if mask & _STATX_BTIME and seconds > 0 else None


def latest_ns(stamp_ns: int) -> int:
    """Return the latest time at which the change that got this timestamp can have happened.

    Lustre and some other file systems keep only whole seconds.
    """
    return stamp_ns + TICK_NS + (0 if stamp_ns % SECOND_NS else SECOND_NS)
