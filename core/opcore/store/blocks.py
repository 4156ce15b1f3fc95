"""The container of sample files, journals and job records: a preamble, then checksummed blocks."""

import contextlib
import struct
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgpack
import zstandard

from opcore.errors import NewerFormat
from opcore.store import expansion
from opcore.store.expansion import ExpansionBudget

# The number that new files get. Each format is a superset of the one before.
FORMAT_VERSION = 2
PREAMBLE_SIZE = 12

_PREAMBLE = struct.Struct("<8sHH")  # magic, version, and the version's complement as its check
_MARK = b"\xb1OPB"
# mark, kind, codec, payload length, sequence, start, duration, payload checksum
_HEADER = struct.Struct("<4sHHIQqQI")
_CHECKSUM = struct.Struct("<I")
HEADER_SIZE = _HEADER.size + _CHECKSUM.size
_RAW, _ZSTD = 0, 1
_MAX_CONTENT_BYTES = 256 * 1024 * 1024
_MAX_FRAME_HEADER_BYTES = 18
_WINDOW_BYTES = 4096
_SEARCH_BYTES = 1 << 16


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=3)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


class Header(NamedTuple):
    """A sound header, whose payload has been neither read nor checked."""

    kind: int
    sequence: int
    start_ns: int
    duration_ns: int
    position: int
    end: int
    codec: int
    checksum: int

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.duration_ns


class Block(NamedTuple):
    """A block whose checksums hold. Its payload is decoded on demand."""

    kind: int
    sequence: int
    start_ns: int
    duration_ns: int
    position: int
    end: int
    codec: int
    payload: bytes
    budget: ExpansionBudget

    def charge(self, expanded: int) -> None:
        """Account for the memory that decoding takes. Raises ValueError past the file's limit."""
        self.budget.charge(self.position, len(self.payload), expanded)

    def content(self) -> dict[str, Any]:
        """Return the decoded payload. Raises ValueError."""
        try:
            data = self.payload
            if self.codec == _ZSTD:
                size = zstandard.frame_content_size(data)
                self.charge(size)
                if not 0 <= size <= _MAX_CONTENT_BYTES:
                    raise ValueError("implausible size")
                data = _codecs.decompressor.decompress(data)
            elif self.codec != _RAW:
                raise ValueError(f"unknown codec {self.codec}")
            if expansion.can_pass_ratio(len(self.payload), len(data)):
                content = expansion.unpack_counted(data, self.charge)
            else:
                content = msgpack.unpackb(data)
        except (zstandard.ZstdError, msgpack.UnpackException, TypeError) as error:
            raise ValueError(str(error)) from error
        if not isinstance(content, dict):
            raise ValueError("the payload is not a map")
        return content


class Scan(NamedTuple):
    """All that a file holds. An end that is merely cut short, as by a crash, is `torn`."""

    blocks: list[Block]
    damage: list[str]
    torn_at: int | None
    torn_sequence: int | None


def preamble(magic: bytes, version: int = FORMAT_VERSION) -> bytes:
    return _PREAMBLE.pack(magic, version, version ^ 0xFFFF)


def check_preamble(data: bytes, magic: bytes, name: str) -> int | None:
    """Return the file's format, or None if it does not start as it should. Raises NewerFormat."""
    if len(data) < PREAMBLE_SIZE:
        return None
    found, version, check = _PREAMBLE.unpack_from(data)
    if found != magic:
        return None
    if version != check ^ 0xFFFF:
        # A read is not atomic against the write that raises the number, and may see half of it.
        return 1 if {version, check ^ 0xFFFF} == {1, 2} else None
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{name} has format {version}, and this opctl reads formats up to {FORMAT_VERSION}",
            hint="upgrade opctl; the file was left as it is",
        )
    return int(version)


def encode_block(
    kind: int, sequence: int, content: dict[str, Any], start_ns: int = 0, duration_ns: int = 0
) -> bytes:
    raw = msgpack.packb(content)
    compressed = _codecs.compressor.compress(raw)
    codec, payload = (_ZSTD, compressed) if _can_stand_for(compressed, raw) else (_RAW, raw)
    header = _HEADER.pack(
        _MARK, kind, codec, len(payload), sequence, start_ns, duration_ns, zlib.crc32(payload)
    )
    return header + _CHECKSUM.pack(zlib.crc32(header)) + payload


def _can_stand_for(compressed: bytes, raw: bytes) -> bool:
    """Whether the compressed form is smaller, and stays within the readers' expansion ratio."""
    if not len(compressed) < len(raw) <= _MAX_CONTENT_BYTES:
        return False
    if expansion.can_pass_ratio(len(compressed), len(raw)):
        budget = ExpansionBudget(0)
        try:
            expansion.unpack_counted(raw, lambda size: budget.charge(0, len(compressed), size))
        except ValueError:
            return False
    return True


class Reader:
    """Reads a file from header to header, so that an unwanted payload is never read.

    `damage` and the `torn_` fields, which mean what they do in a Scan, are filled in on the way.
    """

    def __init__(
        self, read: Callable[[int, int], bytes], size: int, magic: bytes, name: str
    ) -> None:
        self.read, self.size, self.name = read, size, name
        self._magic = magic
        self._budget = ExpansionBudget()
        self.damage: list[str] = []
        self.torn_at: int | None = None
        self.torn_sequence: int | None = None

    @classmethod
    def of_bytes(cls, data: bytes, magic: bytes, name: str) -> "Reader":
        return cls(lambda start, length: data[start : start + length], len(data), magic, name)

    def headers(self, position: int = PREAMBLE_SIZE) -> Iterator[Header]:
        """Yield the sound headers from that byte on, passing over damage. Raises NewerFormat."""
        window_at, window = 0, self.read(0, _WINDOW_BYTES)
        if len(window) < PREAMBLE_SIZE and any(
            preamble(self._magic, version).startswith(window) for version in (1, FORMAT_VERSION)
        ):
            self.torn_at = 0
            return
        if check_preamble(window, self._magic, self.name) is None:
            self.damage.append("the first bytes are not those of this kind of file")
        while position < self.size:
            if position + HEADER_SIZE > window_at + len(window):
                window_at, window = position, self.read(position, _WINDOW_BYTES)
            raw = window[position - window_at : position - window_at + HEADER_SIZE]
            if not _is_header(raw):
                following, is_blank = self._next_header(position)
                # After a power cut, a file may have grown without its new bytes being written.
                if len(raw) < HEADER_SIZE or is_blank:
                    self.torn_at = position
                    return
                self.damage.append(f"bytes {position} to {following} are damaged")
                position = following
                continue
            _, kind, codec, length, sequence, start, duration, checksum = _HEADER.unpack_from(raw)
            end = position + HEADER_SIZE + length
            if end > self.size:
                self.torn_at, self.torn_sequence = position, sequence
                return
            yield Header(kind, sequence, start, duration, position, end, codec, checksum)
            position = end

    def sound_end(self) -> int:
        """Return the size of the file without any torn end. It reads every header."""
        for _ in self.headers():
            pass
        return self.size if self.torn_at is None else self.torn_at

    def block(self, header: Header) -> Block | None:
        """Return the block of that header, or None if it is damaged."""
        start = header.position + HEADER_SIZE
        payload = self.read(start, header.end - start)
        if zlib.crc32(payload) == header.checksum:
            return Block(*header[:7], payload, self._budget)
        self.damage.append(f"the block at byte {header.position} fails its checksum")
        return None

    def unpacked_size(self, header: Header) -> int:
        """Return the size of a block's content, without reading or unpacking it."""
        start = header.position + HEADER_SIZE
        if header.codec == _ZSTD:
            with contextlib.suppress(zstandard.ZstdError):
                size = zstandard.frame_content_size(self.read(start, _MAX_FRAME_HEADER_BYTES))
                return max(size, header.end - start)
        return header.end - start

    def _next_header(self, position: int) -> tuple[int, bool]:
        """Return the next sound header's position, and whether only zeros follow instead."""
        is_blank = True
        for start in range(position, self.size, _SEARCH_BYTES):
            data = self.read(start, _SEARCH_BYTES + HEADER_SIZE)
            is_blank = is_blank and not data.strip(b"\0")
            found = 0
            while (found := data.find(_MARK, found + 1)) >= 0:
                if _is_header(data[found : found + HEADER_SIZE]):
                    return start + found, False
        return self.size, is_blank


def scan(data: bytes, magic: bytes, name: str) -> Scan:
    """Return every sound block of a file, and its damage."""
    reader = Reader.of_bytes(data, magic, name)
    found = [block for header in reader.headers() if (block := reader.block(header))]
    return Scan(found, reader.damage, reader.torn_at, reader.torn_sequence)


def _is_header(raw: bytes) -> bool:
    # The CRC of any bytes that are followed by their own CRC is this constant.
    return len(raw) == HEADER_SIZE and raw.startswith(_MARK) and zlib.crc32(raw) == 0x2144DF1C
