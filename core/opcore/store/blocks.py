"""The container that sample files and journals share: a preamble, then checksummed blocks."""

import struct
import threading
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack
import zstandard

from opcore.errors import NewerFormat

FORMAT_VERSION = 1
PREAMBLE_SIZE = 12

_PREAMBLE = struct.Struct("<8sHH")  # magic, version, and the version's complement as its check
_MARK = b"\xb1OPB"
# mark, kind, codec, payload length, sequence, start, duration, payload checksum
_HEADER = struct.Struct("<4sHHIQqQI")
_CHECKSUM = struct.Struct("<I")
_HEADER_SIZE = _HEADER.size + _CHECKSUM.size
_RAW, _ZSTD = 0, 1
_MAX_CONTENT_BYTES = 256 * 1024 * 1024


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=3)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


class Block(NamedTuple):
    """A block whose checksums hold. Its payload is decoded on demand."""

    kind: int
    sequence: int
    start_ns: int
    duration_ns: int
    position: int
    end: int
    codec: int
    payload: memoryview

    def content(self) -> dict[str, Any]:
        """Raises ValueError."""
        try:
            data: bytes | memoryview = self.payload
            if self.codec == _ZSTD:
                if not 0 <= zstandard.frame_content_size(data) <= _MAX_CONTENT_BYTES:
                    raise ValueError("implausible size")
                data = _codecs.decompressor.decompress(data)
            elif self.codec != _RAW:
                raise ValueError(f"unknown codec {self.codec}")
            content = msgpack.unpackb(data)
        except (zstandard.ZstdError, msgpack.UnpackException, TypeError) as error:
            raise ValueError(str(error)) from error
        if not isinstance(content, dict):
            raise ValueError("the payload is not a map")
        return content


@dataclass
class Scan:
    """What a file holds. A tail that is merely cut short is `torn`, as a crash leaves it."""

    blocks: list[Block] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    torn_at: int | None = None
    torn_sequence: int | None = None


def preamble(magic: bytes) -> bytes:
    return _PREAMBLE.pack(magic, FORMAT_VERSION, FORMAT_VERSION ^ 0xFFFF)


def check_preamble(data: bytes, magic: bytes, name: str) -> bool:
    """Whether the data starts as a file of this kind should. Raises NewerFormat."""
    if len(data) < PREAMBLE_SIZE:
        return False
    found, version, check = _PREAMBLE.unpack_from(data)
    if found != magic or version ^ check != 0xFFFF:
        return False
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{name} has format {version}, and this opctl reads formats up to {FORMAT_VERSION}",
            hint="upgrade opctl; the file was left as it is",
        )
    return True


def encode_block(
    kind: int, sequence: int, content: dict[str, Any], start_ns: int = 0, duration_ns: int = 0
) -> bytes:
    raw = msgpack.packb(content)
    compressed = _codecs.compressor.compress(raw)
    codec, payload = (_ZSTD, compressed) if len(compressed) < len(raw) else (_RAW, raw)
    header = _HEADER.pack(
        _MARK, kind, codec, len(payload), sequence, start_ns, duration_ns, zlib.crc32(payload)
    )
    return header + _CHECKSUM.pack(zlib.crc32(header)) + payload


def scan(data: bytes, magic: bytes, name: str) -> Scan:
    """Every sound block of a file. After damage, reading resumes at the next sound header."""
    found = Scan()
    if len(data) < PREAMBLE_SIZE and preamble(magic).startswith(data):
        found.torn_at = 0
        return found
    if not check_preamble(data, magic, name):
        found.damage.append("the first bytes are not those of this kind of file")
    view = memoryview(data)
    position = PREAMBLE_SIZE
    while position < len(data):
        if not _is_header(view, position):
            following = _next_header(data, position)
            # After a power cut, a file may have grown without its new bytes being written.
            is_blank = following == len(data) and not data[position:].strip(b"\0")
            if len(data) - position < _HEADER_SIZE or is_blank:
                found.torn_at = position
                break
            found.damage.append(f"bytes {position} to {following} are damaged")
            position = following
            continue
        _, kind, codec, length, sequence, start, duration, checksum = _HEADER.unpack_from(
            view, position
        )
        end = position + _HEADER_SIZE + length
        payload = view[position + _HEADER_SIZE : end]
        if end <= len(data) and zlib.crc32(payload) == checksum:
            block = Block(kind, sequence, start, duration, position, end, codec, payload)
            found.blocks.append(block)
        elif end > len(data):
            found.torn_at, found.torn_sequence = position, sequence
        else:
            found.damage.append(f"the block at byte {position} fails its checksum")
        position = end
    return found


def _is_header(view: memoryview, position: int) -> bool:
    header = view[position : position + _HEADER_SIZE]
    return (
        len(header) == _HEADER_SIZE
        and header[: len(_MARK)] == _MARK
        and _CHECKSUM.unpack_from(header, _HEADER.size)[0] == zlib.crc32(header[: _HEADER.size])
    )


def _next_header(data: bytes, position: int) -> int:
    while (position := data.find(_MARK, position + 1)) >= 0:
        if _is_header(memoryview(data), position):
            return position
    return len(data)
