from enum import IntEnum

from opcollect.unwind.rows import Rows

class Suspicion(IntEnum):
    """Why an FDE calls for a look at its code."""

    NO_SUSPICION = 0
    EMPTY = 1  # It says that the function never has a frame.
    UNUSUAL = 2  # A rule does not fit or is of a kind written by hand, or no epilogue is described.
    HANDLES_EXCEPTIONS = 3  # The function overwrites its own frame, to return to a handler.
    SWITCHES_CONTEXT = 4  # Its last rows describe where it jumps to. They were given no rule.

def read_frames(
    section: bytes, elf_address: int, rows: Rows, *, is_debug_frame: bool = False
) -> list[tuple[int, int, int]]:
    """Add what the section at that address says of functions that have no settled rule.

    Damaged records are passed over. Return the start, end and Suspicion of each suspect FDE.
    """
