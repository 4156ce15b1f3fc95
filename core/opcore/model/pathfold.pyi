from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from opcore.model.prefixtree import PrefixTree

_State = TypeVar("_State", bound=Hashable)

class PathFold(Generic[_State]):
    """The state of each node: `start`, after a `step` for each frame from its root to itself.

    Frames of one class must have the same effect, since `step` is called only once for each state
    and class. So there should be few of both. The tree may go on growing.
    """

    def __init__(
        self,
        tree: PrefixTree,
        start: _State,
        step: Callable[[_State, int], _State],
        class_of: Callable[[int], Hashable],
    ) -> None: ...
    def __getitem__(self, node: int) -> _State: ...
    def scatter(
        self, code_of: Callable[[_State], int], places: memoryview, codes: bytearray
    ) -> None:
        """Write a byte for each node's state into `codes`, where `NamedTree.copy_under` put it."""
