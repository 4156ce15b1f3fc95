from collections.abc import Iterable

from opcore.model.stacks import Stacks

def counts_of(stacks: Stacks) -> bytes:
    """Return the counts of all stacks. A stack's number is its place in the order of the nodes."""

def by_sampled_offset(tree: Stacks, counts: bytes, *, are_nodes: bool = False) -> bytes:
    """Return the same rows, each with its stack's innermost offset."""

def copy_stacks(parts: Iterable[tuple[Stacks, bytes]], target: Stacks) -> bytes:
    """Add some trees' stacks to the target, with these counts. Return the sums by its nodes."""

def number_stacks(tree: Stacks) -> tuple[bytes, bytes]:
    """Set each stack's counts to 1, and return what `grouped` needs to turn nodes into numbers."""

def check_numbers(tree: Stacks, distances: bytes) -> None:
    """Raise ValueError unless a stored column of offsets numbers stacks of this tree."""

def depth_of(tree: Stacks) -> int: ...
