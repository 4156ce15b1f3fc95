from collections.abc import Iterable

from opcollect.unwind.rules import RuleKind
from opcore.symboltable import Segment

class Rows:
    def __init__(self, architecture: int, code_segments: Iterable[Segment]) -> None: ...
    def infer(
        self,
        start: int,
        end: int,
        kind: RuleKind,
        cfa: tuple[int, int] | None = None,
        saved: dict[int, int] | None = None,
    ) -> None:
        """Add a rule for ELF addresses, which holds unless the file has its own for them.

        `cfa` is a register and an offset. `saved` says how far from the CFA the caller's registers
        are stored. Registers go by their DWARF numbers.
        """

    def forbid(self, start: int, end: int) -> None:
        """Add that stacks end at these addresses, whatever a later layer or a guess would say."""

    def erase(self, start: int, end: int) -> None:
        """Add a gap, for a layer that replaces."""

    def settle(self, *, replaces: bool = False) -> None:
        """End a layer. It fills the gaps in the earlier ones, or else replaces what they say."""

    def gaps(self, start: int, end: int, min_bytes: int = 1) -> list[tuple[int, int]]:
        """Return the parts of a range, within one segment, that no settled layer covers."""

    def function_boundaries(self) -> list[int]:
        """Return the starts of functions that a walk could take for return addresses.

        That is all but those where a rule begins after a byte without one.
        """

    def make_leaf_only(self, elf_address: int) -> None:
        """Add one byte's settled rule again as LEAF_ONLY. Where it has none, that finds nothing."""

    def pack(self) -> bytes: ...
    def __len__(self) -> int: ...
