from collections.abc import Iterable
from typing import NamedTuple

from opctld.drain.files import Kind

class Source(NamedTuple):
    """A mapped file as the kernel named it. `device` is major << 32 | minor."""

    kind: Kind
    name: bytes
    device: int
    inode: int

class Ticket(NamedTuple):
    """A sampled mapping. Its times are those of CLOCK_MONOTONIC, in nanoseconds."""

    number: int
    pid: int
    runtime_address: int
    mapped_at: int
    first_sample_at: int
    last_sample_at: int

class Tickets:
    def take_new(self) -> dict[Source, list[Ticket]]: ...
    def resolve(self, numbers: Iterable[int], image: int, table: int = 0) -> None:
        """Charge these tickets' samples, and their mappings' later ones, to an image.

        `table` is its unwind table's number or NO_TABLE, or 0 if none was looked for.
        """
