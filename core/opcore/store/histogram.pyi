from collections.abc import Iterable

class Histogram:
    """Rows of (offset, samples, events), sorted by offset, one for each offset."""

    def __init__(self, rows: Iterable[tuple[int, int, int]] = ()) -> None: ...
    @property
    def samples(self) -> int: ...
    @property
    def events(self) -> int: ...
    @staticmethod
    def from_packed(packed: bytes) -> Histogram:
        """From rows of three native 64-bit numbers."""

    @staticmethod
    def decode(offsets: bytes, samples: bytes, events: bytes | None, period: int) -> Histogram:
        """The inverse of `encode`. Raises ValueError."""

    def encode(self) -> tuple[bytes, bytes, bytes | None, int | None]:
        """Varint columns of offset deltas and samples, then either events or their one period."""

    def add(self, other: Histogram) -> None: ...
    def items(self) -> list[tuple[int, int, int]]: ...
    def __len__(self) -> int: ...
