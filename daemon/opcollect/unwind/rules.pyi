from enum import IntEnum

class Architecture(IntEnum):
    X86_64 = 1
    ARM64 = 2

class RuleKind(IntEnum):
    NO_RULE = 0
    ORDINARY = 1
    SIGNAL = 2
    ENTRY = 3
    LEAF_ONLY = 4
    DEAD_END = 5

NATIVE: Architecture | None

def sample_mask(architecture: int) -> int:
    """Return the mask of the registers to ask the kernel for."""

def column_places(architecture: int) -> bytes:
    """Return the place in a sample of each register that a rule restores."""

def code_mask(architecture: int) -> int:
    """Return the bits of a return address that are not its signature."""
