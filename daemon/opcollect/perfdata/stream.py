"""Splits the records of a perf.data file into runs of the kernel's, and unpacks compressed ones."""

import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import zstandard

from opcollect.perfdata import tracepoints
from opcollect.perfdata.header import TRACING_DATA_RECORD, Truncated
from opcollect.perfdata.limits import Expansion
from opcollect.perfdata.records import MIN_SIDEBAND_BYTES, end_of_run, sideband_bytes

Listener = Callable[[int, int, bytes], None]

_RECORD = struct.Struct("=IHH")
# Small enough to stay in the cache, and for malloc to reuse its memory.
_RUN_BYTES = 64 * 1024
# Each 4 bytes can unpack to 128 kB, so one step makes at most 16 MB.
_PACKED_BYTES = 512
_FIRST_OF_PERFS_OWN = 64
_COMPRESSED, _COMPRESSED_WITH_SIZE = 81, 83
# Tracepoint formats and hardware traces follow their record, which begins with their size.
_SIZE_OF_PAYLOAD = {TRACING_DATA_RECORD: struct.Struct("=I"), 71: struct.Struct("=Q")}


class Stream(NamedTuple):
    """A span of records in a file. A recording of `perf record --threads` has several."""

    file: BinaryIO
    span: range

    def runs(
        self, listener: Listener | None = None, expansion: Expansion | None = None
    ) -> Iterator[bytes]:
        """Yield runs of whole kernel records, the same ones each time.

        `listener` gets the kind, flags and body of perf's own records. For tracing data, it gets
        the payload in place of the body.
        Raises Truncated, Unsupported, ValueError or struct.error.
        """
        gathered: list[bytes] = []
        size = 0
        for run in self._pieces(listener, expansion):
            gathered.append(run)
            size += len(run)
            if size >= _RUN_BYTES // 2:
                yield b"".join(gathered)
                gathered, size = [], 0
        if gathered:
            yield b"".join(gathered)

    def _pieces(self, listener: Listener | None, expansion: Expansion | None) -> Iterator[bytes]:
        splitter = _Splitter(listener, _Unpacker(listener, expansion))
        for position in self.span[::_RUN_BYTES]:
            self.file.seek(position)
            yield from splitter.split(self.file.read(min(_RUN_BYTES, self.span.stop - position)))
        if not splitter.is_between_records():
            raise Truncated("it ends in the middle of a record")


class _Splitter:
    def __init__(self, listener: Listener | None, unpacker: "_Unpacker | None") -> None:
        self._listener, self._unpacker = listener, unpacker
        self._rest = b""
        self._to_skip = 0
        self._tracing_data: bytearray | None = None

    def is_between_records(self) -> bool:
        is_unpacked = self._unpacker is None or self._unpacker.splitter.is_between_records()
        return is_unpacked and not (self._rest or self._to_skip)

    def split(self, more: bytes) -> Iterator[bytes]:
        data = self._rest + more
        at = self._pass_payload(data, 0) if self._to_skip else 0
        while at + _RECORD.size <= len(data):
            if (end := end_of_run(data, at)) > at:
                yield data[at:end]
                at = end
                continue
            kind, flags, size = _RECORD.unpack_from(data, at)
            if size < _RECORD.size or (kind < _FIRST_OF_PERFS_OWN and size % 8):
                raise ValueError("a record has an impossible length")
            if at + size > len(data):
                break
            body = data[at + _RECORD.size : at + size]
            at += size
            if self._unpacker is None and kind in (_COMPRESSED, _COMPRESSED_WITH_SIZE):
                raise ValueError("a compressed record holds another")
            if kind in _SIZE_OF_PAYLOAD:
                (self._to_skip,) = _SIZE_OF_PAYLOAD[kind].unpack_from(body)
                if kind == TRACING_DATA_RECORD:
                    self._tracing_data = bytearray()
                elif self._listener:
                    self._listener(kind, flags, body)
                at = self._pass_payload(data, at)
            elif self._unpacker and kind == _COMPRESSED:
                yield from self._unpacker.unpack(body)
            elif self._unpacker and kind == _COMPRESSED_WITH_SIZE:
                yield from self._unpacker.unpack(body[8 : 8 + struct.unpack_from("=Q", body)[0]])
            elif self._listener:
                self._listener(kind, flags, body)
        self._rest = data[at:]

    def _pass_payload(self, data: bytes, at: int) -> int:
        """Go through as much of a record's payload as `data` holds, and return where that ends."""
        end = min(at + self._to_skip, len(data))
        self._to_skip -= end - at
        if (payload := self._tracing_data) is not None:
            payload += data[at : min(end, at + tracepoints.MAX_BYTES - len(payload))]
            if not self._to_skip:
                self._tracing_data = None
                if self._listener:
                    self._listener(TRACING_DATA_RECORD, 0, bytes(payload))
        return end


class _Unpacker:
    """Unpacks compressed records. They make one zstd stream, and a record may span two of them."""

    def __init__(self, listener: Listener | None, expansion: Expansion | None) -> None:
        self.splitter = _Splitter(self._count_and_pass_on, None)
        self._listener, self._expansion = listener, expansion
        self._decompressor = zstandard.ZstdDecompressor()
        self._frame = self._decompressor.decompressobj()

    def unpack(self, body: bytes) -> Iterator[bytes]:
        for at in range(0, len(body), _PACKED_BYTES):
            packed = body[at : at + _PACKED_BYTES]
            while packed:
                try:
                    data = self._frame.decompress(packed)
                except zstandard.ZstdError as error:
                    raise ValueError("its compressed records cannot be unpacked") from error
                if self._expansion:
                    self._expansion.add(len(packed) - len(self._frame.unused_data), len(data))
                packed = self._frame.unused_data
                if self._frame.eof:
                    self._frame = self._decompressor.decompressobj()
                if data:
                    yield from self._split(data)

    def _split(self, data: bytes) -> Iterator[bytes]:
        """Yield short runs, since the replay can hand records on only between two of them."""
        for at in range(0, len(data), _RUN_BYTES):
            for run in self.splitter.split(data[at : at + _RUN_BYTES]):
                if self._expansion:
                    self._expansion.add_sideband(sideband_bytes(run))
                yield run

    def _count_and_pass_on(self, kind: int, flags: int, body: bytes) -> None:
        if self._expansion:
            self._expansion.add_sideband(max(len(body), MIN_SIDEBAND_BYTES))
        if self._listener:
            self._listener(kind, flags, body)
