"""Looks addresses up in a perf map: the lines of `START SIZE NAME` that JIT compilers write."""

import bisect
import io
from typing import BinaryIO

MAX_NAME_BYTES = 512
_MAX_LINE_BYTES = 64 * 1024


def look_up(
    file: BinaryIO, addresses: list[int], since: int, earlier: bytes = b""
) -> tuple[dict[int, bytes], int]:
    """Return the names of the sorted addresses that have one, and how many bytes were read.

    They were sampled after the map had reached `since` bytes. If it was written anew meanwhile,
    `earlier` is what it held before. A map has no times, so an address that has held two functions
    since then gets an empty name.
    """
    if not earlier:
        return _names_in(file, addresses, since)
    before, _ = _names_in(io.BytesIO(earlier), addresses, since)
    names, position = _names_in(file, addresses, 0)
    return names | {at: b"" for at, name in before.items() if names.get(at) != name}, position


def _names_in(file: BinaryIO, addresses: list[int], since: int) -> tuple[dict[int, bytes], int]:
    names: dict[int, bytes] = {}
    position = 0
    while line := file.readline(_MAX_LINE_BYTES):
        if not line.endswith(b"\n"):
            if len(line) < _MAX_LINE_BYTES:
                break  # It is still being written.
            while (rest := file.readline(_MAX_LINE_BYTES)) and not rest.endswith(b"\n"):
                pass
        is_recent, position = position >= since, file.tell()
        try:
            start_digits, size_digits, name = line.split(None, 2)
            start, size = int(start_digits, 16), int(size_digits, 16)
        except ValueError:
            continue
        index = bisect.bisect_left(addresses, start)
        while index < len(addresses) and addresses[index] < start + size:
            name = name.rstrip()[:MAX_NAME_BYTES]
            is_contested = is_recent and names.get(addresses[index], name) != name
            names[addresses[index]] = b"" if is_contested else name
            index += 1
    return names, position
