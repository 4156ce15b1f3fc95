"""A hash table in a file, which says where the latest record of each job and host lies."""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

from opcore.store import blocks

MAGIC = b"OPCTLJIX"
# A slot never straddles a sector, so a power cut leaves it old or new. The header is as large.
_SLOT_BYTES = 32
_FIELDS = struct.Struct("<IQIIII")
_NUMBER = struct.Struct("<I")
_EMPTY = bytes(_SLOT_BYTES)
_NO_OWNER = 0xFFFFFFFF
_LEAST_SLOTS = 127
_SLOTS_A_READ = 16


class DamagedIndex(Exception):
    """The index cannot be trusted, and has to be derived from the records again."""


class Slot(NamedTuple):
    """The place of one record. `identity` is a hash of its job, cluster, host and serial."""

    job_hash: int
    identity: int
    revision: int
    day: int
    owner: int | None
    position: int

    def pack(self) -> bytes:
        fields = _FIELDS.pack(*self._replace(owner=_NO_OWNER if self.owner is None else self.owner))
        return fields + _NUMBER.pack(zlib.crc32(fields))

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        if len(data) != _SLOT_BYTES or _NUMBER.pack(zlib.crc32(data[:-4])) != data[-4:]:
            raise DamagedIndex
        slot = cls(*_FIELDS.unpack_from(data))
        return slot._replace(owner=None) if slot.owner == _NO_OWNER else slot


class JobIndex:
    """An open-addressed table with linear probing. Any method may raise DamagedIndex.

    Probing starts from the job alone, so one run of slots has the job's records on every host.
    """

    def __init__(self, read: Callable[[int, int], bytes], size: int, name: str) -> None:
        self._read, self._capacity = read, size // _SLOT_BYTES - 1
        header = read(0, _SLOT_BYTES)
        if not blocks.check_preamble(header, MAGIC, name) or size < _SLOT_BYTES:
            raise DamagedIndex
        used, capacity = struct.unpack_from("<II", header, blocks.PREAMBLE_SIZE)
        self._used: int = used
        if not 0 < capacity == self._capacity:
            raise DamagedIndex

    @classmethod
    def of_bytes(cls, data: bytes | bytearray) -> Self:
        return cls(lambda start, length: bytes(data[start : start + length]), len(data), "")

    def slots_of(self, job_hash: int) -> list[Slot]:
        return [slot for _, slot in self._probe(job_hash) if slot and slot.job_hash == job_hash]

    def get(self, job_hash: int, identity: int) -> Slot | None:
        return self._find(job_hash, identity)[1]

    def all_slots(self) -> Iterator[Slot]:
        return (slot for _, slot in self._walk(0) if slot)

    def has_room_for(self, count: int) -> bool:
        return 4 * (self._used + count) <= 3 * self._capacity

    def put(self, slot: Slot, write: Callable[[int, bytes], object]) -> None:
        """Store a slot, in place of the one with its identity if there is one."""
        position, earlier = self._find(slot.job_hash, slot.identity)
        if earlier is None:
            self._used += 1
            write(blocks.PREAMBLE_SIZE, _NUMBER.pack(self._used))
        write(position, slot.pack())

    def _find(self, job_hash: int, identity: int) -> tuple[int, Slot | None]:
        probed = self._probe(job_hash)
        return next((at, slot) for at, slot in probed if not slot or slot.identity == identity)

    def _probe(self, job_hash: int) -> Iterator[tuple[int, Slot | None]]:
        """Yield the slots from the job's first up to and including an empty one."""
        for position, slot in self._walk(job_hash % self._capacity):
            yield position, slot
            if slot is None:
                return
        raise DamagedIndex

    def _walk(self, first: int) -> Iterator[tuple[int, Slot | None]]:
        """Yield the position and content of every slot, going round from that one."""
        for start, end in ((first, self._capacity), (0, first)):
            for number in range(start, end, _SLOTS_A_READ):
                position = (number + 1) * _SLOT_BYTES
                length = min(end - number, _SLOTS_A_READ) * _SLOT_BYTES
                data = self._read(position, length)
                for offset in range(0, length, _SLOT_BYTES):
                    raw = data[offset : offset + _SLOT_BYTES]
                    yield position + offset, None if raw == _EMPTY else Slot.unpack(raw)


def encode(slots: Iterable[Slot], count: int) -> bytes:
    """Return an index of these slots, which is half full once it has `count`."""
    capacity = max(2 * count, _LEAST_SLOTS)
    header = blocks.preamble(MAGIC) + struct.pack("<II", 0, capacity)
    data = bytearray(header.ljust((capacity + 1) * _SLOT_BYTES, b"\0"))

    def write(position: int, piece: bytes) -> None:
        data[position : position + len(piece)] = piece

    index = JobIndex.of_bytes(data)
    for slot in slots:
        index.put(slot, write)
    return bytes(data)
