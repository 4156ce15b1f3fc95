"""Looks addresses up in a perf map: the lines of `START SIZE NAME` that JIT compilers write."""

import bisect
import io
from collections.abc import Mapping
from typing import BinaryIO

MAX_NAME_BYTES = 512
_MAX_LINE_BYTES = 64 * 1024


def look_up(
    file: BinaryIO,
    addresses: list[int],
    since: int,
    earlier: bytes = b"",
    inherited: Mapping[int, bytes] | None = None,
) -> tuple[dict[int, bytes], int]:
    """Return the names of the sorted addresses that have one, and how many bytes were read.

    They were sampled after the map had reached `since` bytes. If it was written anew meanwhile,
    `earlier` is what it held before. A map has no times, so an address that has held two functions
    since then gets an empty name. `inherited` says what they held before the map's first line.
    """
    if not earlier:
        return _names_in(file, addresses, since, inherited)
    before, _ = _names_in(io.BytesIO(earlier), addresses, since, inherited)
    names, position = _names_in(file, addresses, 0)
    return names | {at: b"" for at, name in before.items() if names.get(at) != name}, position


def look_up_at_fork(
    file: BinaryIO,
    addresses: list[int],
    sizes: tuple[int, int],
    trusts_rest: bool,
    inherited: Mapping[int, bytes],
) -> tuple[dict[int, bytes], int]:
    """Return the names that a parent's map gave as it forked, and how many bytes were read.

    The map had the first of `sizes` before the fork, and the second after it. A line between
    those may be from either side. So it can always take a name away, but gives one only if the
    caller `trusts_rest`.
    """
    before, after = sizes
    names, position = _names_in(file, addresses, before, inherited, after)
    if trusts_rest:
        return names, position
    file.seek(0)
    certain, _ = _names_in(file, addresses, before, inherited, before)
    return {at: name for at, name in names.items() if at in certain or not name}, position


def is_permanent(name: bytes) -> bool:
    """Whether no other code can take this function's address. CPython reuses no trampoline."""
    return name.startswith(b"py::")


def joined(earlier: bytes | None, later: bytes) -> bytes:
    """Return the name of an address that may have held either function. It is empty for none."""
    return later if earlier in (None, later) else b""


def _names_in(
    file: BinaryIO,
    addresses: list[int],
    since: int,
    inherited: Mapping[int, bytes] | None = None,
    end: int | None = None,
) -> tuple[dict[int, bytes], int]:
    names: dict[int, bytes] = {}
    position = 0
    while line := file.readline(_MAX_LINE_BYTES):
        if not line.endswith(b"\n"):
            if len(line) < _MAX_LINE_BYTES:
                break  # It is still being written.
            while (rest := file.readline(_MAX_LINE_BYTES)) and not rest.endswith(b"\n"):
                pass
        is_recent, line_end = position >= since, file.tell()
        if end is not None and line_end > end:
            break
        position = line_end
        try:
            start_digits, size_digits, name = line.split(None, 2)
            start, size = int(start_digits, 16), int(size_digits, 16)
        except ValueError:
            continue
        index = bisect.bisect_left(addresses, start)
        while index < len(addresses) and (address := addresses[index]) < start + size:
            name = name.rstrip()[:MAX_NAME_BYTES]
            held = names.get(address)
            # If the parent lists such an address too, each has taken it since the fork.
            if held is None and inherited and not is_permanent(name):
                held = inherited.get(address)
            names[address] = joined(held, name) if is_recent else name
            index += 1
    return names, position
