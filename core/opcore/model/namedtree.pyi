from collections.abc import Callable, Container, Iterator

from opcore.model.frames import SymbolicFunction
from opcore.model.images import Image
from opcore.model.prefixtree import PrefixTree
from opcore.model.stacks import Stacks

Chain = tuple[int, ...]
"""The numbers of the frames at one address: a function, and then those inlined into it."""

class Column:
    """A view of one number for each node of a tree."""

    def __len__(self) -> int: ...
    def __getitem__(self, node: int) -> int: ...
    def __iter__(self) -> Iterator[int]: ...

class Chains:
    """Keeps what `NamedTree.graft` has looked up, so that it asks only once for each frame."""

class NamedTree(PrefixTree):
    """A node is an index into `parents` and `frame_numbers`. A root's parent is -1.

    With `folds`, a function that calls itself from the same inlined frames, or from none, is one
    node, and is in `recursive`.
    """

    @property
    def parents(self) -> Column: ...
    @property
    def frame_numbers(self) -> Column: ...
    @property
    def recursive(self) -> set[int]: ...
    def __init__(self, *, folds: bool = False) -> None: ...
    def descend(self, node: int, chain: Chain) -> int:
        """The node that these frames lead to. Those on the way are added if they are new."""

    def path(self, node: int) -> list[int]:
        """Return the numbers of the frames from a node out to its root."""

    def under(self, numbers: Container[int]) -> bytearray:
        """Return, for each node, whether its stack has one of these frames."""

    def copy_under(self, top: int, other: NamedTree, numbers: list[int]) -> memoryview:
        """Add another tree below a node, and return where each of its nodes is here.

        `numbers` has this tree's number for each of the other's frames.
        """

    def graft(
        self,
        stacks: Stacks,
        look_up: Callable[[Image | SymbolicFunction, int], Chain],
        chains: Chains,
        truncated_root: Callable[[], int],
        new_parents: dict[int, Callable[[int], int]],
    ) -> list[tuple[int, int, int, int, int]]:
        """Add all but the arcs. Returns each stack's caller, node, offset, samples and events.

        `look_up` gives the chain of a stored frame. A native frame after a symbolic one has none.
        `truncated_root` gives the number of the frame that truncated stacks go under.
        `new_parents` moves stored nodes: each function gets the parent here, and returns another.
        """
