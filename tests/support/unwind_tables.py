"""Reads packed unwind tables back, and compares rules from instructions with those from CFI."""

import bisect
import itertools
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from opcollect.unwind.builder import build_table
from opcollect.unwind.rules import RuleKind
from opcore.elf.file import ElfFile

FROM_CFA, FROM_NOWHERE = 33, 34
_FRAME_POINTERS = (6, 29)
_RULE = struct.Struct("=HH" + 6 * "ihBB")


class Location(NamedTuple):
    offset: int
    addend: int
    base: int
    is_indirect: int


class Rule(NamedTuple):
    """`saved` has the program counter, the frame pointer, and the other two columns."""

    kind: int
    cfa_index: int
    cfa: Location
    saved: tuple[Location, ...]


class Table:
    def __init__(self, content):
        content = content or bytes(12)
        _, rule_count, row_count = struct.unpack_from("=III", content)
        end = 12 + rule_count * _RULE.size
        rules = []
        for kind, index, *fields in _RULE.iter_unpack(content[12:end]):
            cfa, _, *saved = (Location(*fields[at : at + 4]) for at in range(0, 24, 4))
            is_usable = kind != RuleKind.LEAF_ONLY or cfa.base != FROM_NOWHERE
            is_usable &= kind not in (RuleKind.NO_RULE, RuleKind.DEAD_END)
            rules.append(Rule(kind, index, cfa, tuple(saved)) if is_usable else None)
        self.starts = struct.unpack_from(f"={row_count}I", content, end)
        numbers = struct.unpack_from(f"={row_count}H", content, end + 4 * row_count)
        self.rules = [rules[number] for number in numbers]

    def at(self, file_offset):
        index = bisect.bisect_right(self.starts, file_offset)
        return self.rules[index - 1] if index else None


def table_of(path, **options):
    with open(path, "rb") as file:
        return Table(build_table(ElfFile(file), **options))


@dataclass
class Comparison:
    """Bytes of code that have CFI, those that also have a derived rule, and where the two clash."""

    described: int = 0
    derived: int = 0
    contradictions: list = field(default_factory=list)


def compare_with_cfi(path):
    stated, derived, result = table_of(path), table_of(path, uses_cfi=False), Comparison()
    edges = sorted({*stated.starts, *derived.starts})
    for start, end in itertools.pairwise(edges):
        theirs, ours = stated.at(start), derived.at(start)
        if theirs:
            result.described += end - start
        if theirs and ours:
            result.derived += end - start
            if _contradicts(ours, theirs):
                result.contradictions.append((start, end, ours, theirs))
    return result


def _contradicts(ours, theirs):
    """Whether two rules cannot both be right. A value may well be in two places at once."""
    if RuleKind.ENTRY in (ours.kind, theirs.kind) or RuleKind.SIGNAL in (ours.kind, theirs.kind):
        return ours.kind != theirs.kind
    if ours.cfa[2:] == theirs.cfa[2:] and ours.cfa != theirs.cfa and not ours.cfa.is_indirect:
        return True
    # Where the two go by different registers, a frame pointer must point at its own saved value.
    if (
        ours.cfa.base != theirs.cfa.base
        and ours.cfa.base in _FRAME_POINTERS
        and ours.saved[1].base == theirs.saved[1].base == FROM_CFA
        and ours.cfa.offset != -theirs.saved[1].offset
    ):
        return True
    return any(
        one.base == other.base == FROM_CFA and one != other
        for one, other in zip(ours.saved, theirs.saved, strict=True)
    )
