from collections.abc import Callable

from opcore.store.samplefile import Image
from opcore.store.stacks import Stacks

Chain = tuple[int, ...]
"""The numbers of the frames at one address: a function, and then those inlined into it."""

class NamedTree:
    """A node is an index into `parents` and `frame_numbers`. A root's parent is -1.

    With `folds`, a function that calls itself from the same inlined frames, or from none, is one
    node, and is in `recursive`.
    """

    @property
    def parents(self) -> list[int]: ...
    @property
    def frame_numbers(self) -> list[int]: ...
    @property
    def recursive(self) -> set[int]: ...
    def __init__(self, *, folds: bool = False) -> None: ...
    def descend(self, node: int, chain: Chain) -> int:
        """The node that these frames lead to. Those on the way are added if they are new."""

    def graft(
        self,
        stacks: Stacks,
        known: list[dict[int, Chain]],
        look_up: Callable[[Image, int], Chain],
        truncated_root: Callable[[], int],
    ) -> list[tuple[int, int, int, int, int]]:
        """Add all but the arcs. Returns each stack's caller, node, offset, samples and events.

        `known` has chains by offset for each of the stacks' images, and `look_up` gives the rest.
        `truncated_root` gives the number of the frame that truncated stacks go under.
        """
