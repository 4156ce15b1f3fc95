"""Cuts the records of a perf.data file into runs of the kernel's, and unpacks compressed ones."""

import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import zstandard

from opctld.importing.header import Truncated
from opctld.importing.records import end_of_run

Listener = Callable[[int, int, bytes], None]

_RECORD = struct.Struct("=IHH")
# Small enough to stay in the cache, and for malloc to reuse its memory.
_RUN_BYTES = 64 * 1024
# Each 4 bytes can unpack to 128 kB, so this bounds what one step takes.
_PACKED_BYTES = 2048
_FIRST_OF_PERFS_OWN = 64
_COMPRESSED, _COMPRESSED_WITH_SIZE = 81, 83
# Tracepoint formats and hardware traces follow their record, which begins with their size.
_SIZE_OF_PAYLOAD = {66: struct.Struct("=I"), 71: struct.Struct("=Q")}


class Stream(NamedTuple):
    """A file of `perf record --threads` has several."""

    file: BinaryIO
    span: range

    def runs(self, hear: Listener | None = None) -> Iterator[bytes]:
        """They are the same each time. `hear` gets the kind, flags and body of perf's own records.

        Raises Truncated, ValueError or struct.error.
        """
        gathered: list[bytes] = []
        size = 0
        for run in self._pieces(hear):
            gathered.append(run)
            size += len(run)
            if size >= _RUN_BYTES // 2:
                yield b"".join(gathered)
                gathered, size = [], 0
        if gathered:
            yield b"".join(gathered)

    def _pieces(self, hear: Listener | None) -> Iterator[bytes]:
        cutter = _Cutter(hear, _Unpacker(_Cutter(hear, None)))
        for position in self.span[::_RUN_BYTES]:
            self.file.seek(position)
            yield from cutter.cut(self.file.read(min(_RUN_BYTES, self.span.stop - position)))
        if not cutter.is_between_records():
            raise Truncated("it ends in the middle of a record")


class _Cutter:
    def __init__(self, hear: Listener | None, unpacker: "_Unpacker | None") -> None:
        self._hear, self._unpacker = hear, unpacker
        self._rest = b""
        self._to_skip = 0

    def is_between_records(self) -> bool:
        is_unpacked = self._unpacker is None or self._unpacker.cutter.is_between_records()
        return is_unpacked and not (self._rest or self._to_skip)

    def cut(self, more: bytes) -> Iterator[bytes]:
        data, at = self._rest + more, self._to_skip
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
            if kind in _SIZE_OF_PAYLOAD:
                at += _SIZE_OF_PAYLOAD[kind].unpack_from(body)[0]
            elif kind in (_COMPRESSED, _COMPRESSED_WITH_SIZE):
                if self._unpacker is None:
                    raise ValueError("a compressed record holds another")
                if kind == _COMPRESSED_WITH_SIZE:
                    body = body[8 : 8 + struct.unpack_from("=Q", body)[0]]
                yield from self._unpacker.unpack(body)
            elif self._hear:
                self._hear(kind, flags, body)
        self._rest, self._to_skip = data[at:], max(at - len(data), 0)


class _Unpacker:
    """The compressed records make one zstd stream, and a record may span two of them."""

    def __init__(self, cutter: _Cutter) -> None:
        self.cutter = cutter
        self._frame = zstandard.ZstdDecompressor().decompressobj()

    def unpack(self, body: bytes) -> Iterator[bytes]:
        for at in range(0, len(body), _PACKED_BYTES):
            packed = body[at : at + _PACKED_BYTES]
            while packed:
                try:
                    data = self._frame.decompress(packed)
                except zstandard.ZstdError as error:
                    raise ValueError("its compressed records cannot be unpacked") from error
                packed = self._frame.unused_data
                if self._frame.eof:
                    self._frame = zstandard.ZstdDecompressor().decompressobj()
                yield from self.cutter.cut(data)
