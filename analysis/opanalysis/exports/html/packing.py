"""The page's data as one word of base64, which assets/unpack.js reads.

No name or line of source ever meets the HTML parser, so none can end a tag. Inside is zlib's
compression of: the length of some JSON in four bytes, that JSON, and the columns that it refers to.
"""

import base64
import json
import sys
import zlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from opcore.text import printable

_ALIGNMENT = 8


@dataclass
class Column:
    """Whole numbers from 0 up, which the page gets as a typed array, with nothing to parse."""

    values: Sequence[int]


def pack(contents: object) -> str:
    """Pack JSON values and columns. Every string is made printable, as for a terminal."""
    columns: list[memoryview | bytes] = []
    size = 0

    def plain(value: object) -> object:
        nonlocal size
        if isinstance(value, str):
            return printable(value)
        if isinstance(value, dict):
            return {printable(key): plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, Column):
            numbers, start = _narrowest(value.values), size
            padding = bytes(-numbers.nbytes % _ALIGNMENT)
            columns.extend((numbers, padding))
            size += numbers.nbytes + len(padding)
            return {"$column": [numbers.itemsize, start, len(numbers)]}
        return value

    text = json.dumps(plain(contents), separators=(",", ":"), allow_nan=False).encode()
    head = _aligned(len(text).to_bytes(4, "little") + text)
    packer = zlib.compressobj(level=2)  # The default is three times as slow, for a tenth less.
    packed = b"".join([*map(packer.compress, [head, *columns]), packer.flush()])
    return base64.b64encode(packed).decode()


def _narrowest(values: Sequence[int]) -> memoryview:
    """Return the smallest array that holds the values. Beyond 32 bits, that is of doubles."""
    if isinstance(values, bytearray):
        return memoryview(values)
    bits = max(values, default=0).bit_length()
    code = "B" if bits <= 8 else "H" if bits <= 16 else "I" if bits <= 32 else "d"
    numbers = array(code, values)
    if sys.byteorder == "big":
        numbers.byteswap()
    return memoryview(numbers)


def _aligned(data: bytes) -> bytes:
    return data + bytes(-len(data) % _ALIGNMENT)
