from collections.abc import Callable, Container, Hashable
from typing import TypeVar

from opcore.model.namedtree import NamedTree

_Label = TypeVar("_Label", bound=Hashable)
Part = tuple[int, int, int]
"""A node, with samples and events."""

class Subtrees:
    """Each node's counts with those of all below it. Nodes that have no samples are left out."""

    def __init__(self, tree: NamedTree, ends: list[Part]) -> None:
        """`ends` has the counts of the stacks that end at a node. A node may come again."""

    def children(self, node: int) -> list[Part]:
        """Return a node's children, or for -1 the roots."""

    def outermost(self, numbers: Container[int]) -> list[Part]:
        """Return the nodes that have one of these frames, and no ancestor that has one."""

    def totals(
        self, label_of: Callable[[int, int], _Label], inlined: bytes | None = None
    ) -> list[tuple[_Label, int, int, int, int]]:
        """Return a label, two frame numbers, samples and events for each distinct pair of frames.

        A node's pair is its parent's frame, or -1, and its own. If `inlined` has a flag for each
        frame, the first is instead the frame that it is inlined into, or else its own.
        A stack counts once for a label, at the outermost pair that has it.
        """
