from collections.abc import Callable, Iterable
from typing import Any

from opcore.model.frames import Frame, SymbolicFunction
from opcore.model.images import Image
from opcore.model.prefixtree import PrefixTree

WHOLE: int
"""The root of stacks that reach their thread's entry."""
TRUNCATED: int
"""The root of stacks whose outer frames are not known."""
ARC: int
"""The root of imported pairs of caller and callee, whose counts do not add up to the samples."""

class Stacks(PrefixTree):
    """Call stacks with their counts. The offset of a caller lies inside its call instruction."""

    @property
    def table(self) -> list[Image | SymbolicFunction]: ...
    @property
    def images(self) -> list[Image]:
        """The images of all frames, symbolic ones too."""

    @property
    def has_symbolic_frames(self) -> bool: ...
    @property
    def has_symbolic_ends(self) -> bool:
        """Whether a symbolic frame stands for the sampled frame of any stack."""

    def distinct_frames(self) -> list[Frame]: ...
    @staticmethod
    def frames_of(trees: Iterable[Stacks]) -> list[Frame]:
        """Return the distinct frames of them all, with no Python object for those that repeat."""

    def add(self, other: Stacks) -> None: ...
    def add_stack(
        self, frames: Iterable[Frame], samples: int, events: int, root: int = ...
    ) -> None:
        """Add a stack, from its outermost frame to the sampled one, which must be native."""

    def renamed(self, rename: Callable[[Any], Image]) -> Stacks:
        """Return a copy with other images. Frames that have become equal are merged."""

    def nodes(self) -> list[tuple[int, int, int, int, int]]:
        """Return each node's parent, index in `table`, offset, and own samples and events.

        A parent is the index of an earlier node, or one of the roots, which are negative.
        """

    def innermost(self) -> list[tuple[int, int, int]]:
        """Return the sampled offset, the samples and the events of each stack."""

    def through(self, is_wanted: Callable[[Image], bool]) -> Stacks:
        """Return a copy of the stacks that have a frame in a wanted image. It has no arcs."""

    def samples_by_root(self) -> dict[int, int]:
        """Return the samples under each root that has any."""

    def counts(self) -> dict[tuple[int, tuple[Frame, ...]], tuple[int, int]]:
        """Return the samples and events by root and frames. It is slower than `nodes`."""

    def encode(self, numbers: dict[Image | SymbolicFunction, int]) -> bytes:
        """Return the stored form. `numbers` is the block's frame table, and gains what it lacks."""

    @staticmethod
    def decode(data: bytes, images: list[Image | SymbolicFunction]) -> Stacks:
        """The inverse of `encode`. Raises ValueError."""
