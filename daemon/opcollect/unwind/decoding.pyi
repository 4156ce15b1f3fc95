from typing import NamedTuple

class Decoded(NamedTuple):
    """An instruction. `written` has a bit for each register that it sets, by place in a sample."""

    address: int
    length: int
    is_call: bool
    is_return: bool
    falls_through: bool
    target: int | None
    written: int

def decode(architecture: int, code: bytes, address: int) -> list[Decoded]:
    """Return the instructions of the code at an address, up to the first that is unknown."""

def changes_frame(architecture: int, code: bytes) -> bool:
    """Whether an instruction before the first unknown one writes a register that rules restore."""

def may_end_in_call(architecture: int, code: bytes) -> bool:
    """Whether the last bytes can be read as a call."""
