from collections.abc import Iterable
from typing import NamedTuple

from opcollect.drain.files import Kind

class Source(NamedTuple):
    """A mapped file as the kernel named it. `device` is major << 32 | minor."""

    kind: Kind
    name: bytes
    device: int
    inode: int

class UnresolvedMapping(NamedTuple):
    """A sampled mapping whose build is not known yet. Its times are of CLOCK_MONOTONIC, in ns."""

    number: int
    pid: int
    runtime_address: int
    mapped_at: int
    first_sample_at: int
    last_sample_at: int
    owner: int
    is_program: bool

class UnresolvedFile(NamedTuple):
    """A file whose mapping, which has this `number`, was unresolved when counts were collected."""

    name: bytes
    number: int

class UnresolvedMappings:
    def take_new(self) -> dict[Source, list[UnresolvedMapping]]: ...
    def resolve(
        self, numbers: Iterable[int], image: int, table: int = 0, *, is_final: bool = True
    ) -> list[int]:
        """Charge these mappings' samples to an image. Return the numbers collected already.

        `table` is its unwind table's number or NO_TABLE, or 0 if none was looked for. An answer
        that `is_final` holds for the mappings' later samples; otherwise they ask again after the
        next flush.
        """
