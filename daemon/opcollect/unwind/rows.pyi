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

    def pack(self) -> bytes: ...
    def __len__(self) -> int: ...
