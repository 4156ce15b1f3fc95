"""The little of the protocol buffer encoding that pprof's format uses."""

from collections.abc import Iterable

_VARINT, _LENGTH_DELIMITED = 0, 2
_SMALL = [bytes([number]) for number in range(0x80)]


def varint(number: int) -> bytes:
    if 0 <= number < 0x80:
        return _SMALL[number]
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def packed(numbers: Iterable[int]) -> bytes:
    return b"".join(map(varint, numbers))


def field(tag: int, value: int | bytes) -> bytes:
    """Encode a field. Strings, messages and packed numbers are bytes, and a zero is left out."""
    if isinstance(value, bytes):
        return varint(tag << 3 | _LENGTH_DELIMITED) + varint(len(value)) + value
    return varint(tag << 3 | _VARINT) + varint(value) if value else b""


def message(*values: int | bytes) -> bytes:
    """Encode the fields with the tags 1, 2, 3 and so on."""
    return b"".join([field(tag, value) for tag, value in enumerate(values, 1)])
