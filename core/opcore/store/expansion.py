"""The limit on what the blocks of one file may take in memory once they are decoded."""

from collections.abc import Callable
from typing import Any

import msgpack

MAX_RATIO = 256
# Writers stay within the ratio. This is for those that did not yet know of it.
SPARE_BYTES = 64 * 1024**2

# Roughly what Python takes for an item of a list or a map, and for the list or the map itself.
_VALUE_BYTES, _CONTAINER_BYTES = 16, 96
# A list is charged for only once it is whole. A block has at most this many series.
_MAX_ITEMS = 1 << 22


class TooLarge(ValueError):
    """A block expands past the limit."""

    def __init__(self) -> None:
        super().__init__(
            f"it expands past the limit of {MAX_RATIO} times its size, and {SPARE_BYTES >> 20} MiB "
            "more for each file; opctl writes no such block, so copy the file again or remove it"
        )


class ExpansionBudget:
    """The SPARE_BYTES that one file's blocks share. A block that is read twice is charged once."""

    def __init__(self, spare_bytes: int = SPARE_BYTES) -> None:
        self._left = spare_bytes
        self._used: dict[int, int] = {}

    def charge(self, position: int, stored: int, expanded: int) -> None:
        """Account for the block at `position` in the file. Raises TooLarge."""
        used = self._used.get(position, 0)
        more = expanded - MAX_RATIO * stored - used
        if more > self._left:
            raise TooLarge
        if more > 0:
            self._used[position] = used + more
            self._left -= more


def can_pass_ratio(stored: int, unpacked: int) -> bool:
    """Whether that much msgpack could pass MAX_RATIO, as it would if each byte were a list."""
    return unpacked * (1 + _VALUE_BYTES + _CONTAINER_BYTES) > MAX_RATIO * stored


def unpack_counted(data: bytes, charge: Callable[[int], None]) -> Any:
    """Decode msgpack, and call `charge` with the memory taken so far after each list and map."""
    taken = len(data)

    def count(container: Any) -> Any:
        nonlocal taken
        taken += _CONTAINER_BYTES + _VALUE_BYTES * len(container)
        charge(taken)
        return container

    # Room for a list is taken before its items are read, so first see that they are all there.
    skipper = msgpack.Unpacker(max_buffer_size=len(data))
    skipper.feed(data)
    skipper.skip()
    return msgpack.unpackb(
        data, list_hook=count, object_hook=count, max_array_len=_MAX_ITEMS, max_map_len=_MAX_ITEMS
    )
