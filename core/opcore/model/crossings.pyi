from collections.abc import Callable

from opcore.model.frames import Frame, SymbolicFunction
from opcore.model.images import Image
from opcore.model.stacks import Stacks

def crossings(
    stacks: Stacks, is_inside: Callable[[Image | SymbolicFunction], bool]
) -> dict[int, tuple[int, Frame | None, Frame, int]]:
    """Return the nodes that are inside while their parent is not, or the reverse, in order.

    Each has the crossing before it in its stack or else its root, its parent's frame, its own,
    and the samples of all stacks through it. Arcs are left out.
    """

def frames_between(stacks: Stacks, first: int, node: int, limit: int = -1) -> tuple[Frame, ...]:
    """Return the frames from the ancestor or root `first` down to the parent of `node`.

    As in a named tree, a native frame after a symbolic one is left out. With a `limit`, only
    so many of the innermost are returned.
    """
