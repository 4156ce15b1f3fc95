from collections.abc import Iterable

from opcore.model.stacks import Stacks

class Histogram:
    """Rows of (offset, samples, events), sorted by offset, one for each offset.

    `stacks` holds the call stacks of those of its samples that were taken with one.
    `names` holds the JIT names that were stored with it, if any; `add` leaves them alone.
    """

    stacks: Stacks | None
    names: dict[int, str] | None

    def __init__(self, rows: Iterable[tuple[int, int, int]] = ()) -> None: ...
    @property
    def samples(self) -> int: ...
    @property
    def events(self) -> int: ...
    @staticmethod
    def from_packed(packed: bytes) -> Histogram:
        """Return a histogram of rows that are three native 64-bit numbers each."""

    @staticmethod
    def decode(offsets: bytes, samples: bytes, events: bytes | None, period: int) -> Histogram:
        """The inverse of `encode`. Raises ValueError."""

    @staticmethod
    def sharing(tree: Stacks, by_stack: Histogram) -> Histogram:
        """Return a histogram whose samples are counts by the numbers of a shared tree's stacks.

        Its rows and its `stacks` are made anew whenever they are asked for.
        """

    @property
    def shared(self) -> tuple[Stacks, Histogram] | None:
        """The arguments of `sharing`, if they tell all of its samples."""

    @property
    def stack_tree(self) -> Stacks | None:
        """Its stacks, or the shared tree that has them among others. That costs no copy."""

    def packed(self) -> bytes:
        """The inverse of `from_packed`."""

    def in_stored_form(self) -> Histogram:
        """Return a copy with the same stacks and no names, whose rows take far less memory."""

    def encode(self) -> tuple[bytes, bytes, bytes | None, int | None]:
        """Return varint columns of offset deltas and samples, then events or their one period."""

    def add(self, other: Histogram, *, with_stacks: bool = True) -> None: ...
    def grouped(self, starts: bytes, numbers: bytes) -> Histogram:
        """Return the sums by run of offsets, with each run's number in place of an offset.

        Both hold a native 64-bit number for each run. The starts ascend.
        """

    def items(self) -> list[tuple[int, int, int]]: ...
    def __len__(self) -> int: ...
