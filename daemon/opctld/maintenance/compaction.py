"""Rewrites one sample file: merges its slices as they age, and leaves out those that expired."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opcore.model.histogram import Histogram
from opcore.model.jit_callers import with_caller_names
from opcore.model.keys import Key
from opcore.store import blocks, layout, samplefile
from opcore.store.blocks import Header, Reader
from opcore.store.entries import Tombstone
from opcore.store.floor import BelowFloor
from opcore.store.folder import Folder
from opcore.store.merging import Merger
from opcore.store.samplefile import (
    COUNTS_BLOCK,
    IMAGE_BLOCK,
    NAMES_BLOCK,
    SUMMARY_BLOCK,
    NameHistory,
)
from opcore.store.summary import References, Summary, add_references, add_stack_references
from opctld.maintenance.rewriting import Rewrite, Steps, paced, rewriting
from opctld.maintenance.tiers import Tiers

# What bounds the memory. A slice with more rows takes several blocks, and a file with more new
# blocks or names takes several rewrites.
MAX_ROWS = 1 << 18
MAX_NEW_BLOCKS = 20_000
MAX_NAMES = 50_000
_CURRENT_PREAMBLE = blocks.preamble(samplefile.MAGIC)


def compact(
    folder: Folder,
    name: str,
    tiers: Tiers,
    tombstones: Sequence[Tombstone],
    settle: Callable[[], object],
    credit_bytes: int,
) -> Steps[None]:
    """Compact one file. Raises StoreError.

    `settle` must see to it that no file ends in an unfinished flush. Near the floor a file is
    rewritten only if some of it has expired, and merging waits.
    """
    is_done = False
    while not is_done:
        settle()
        with layout.reading(folder, name) as reader:
            plan = _Plan(reader, tiers, tombstones)
            if not (yield from plan.is_worthwhile()):
                return
            yield from plan.fill()
            settle()
            if plan.is_empty and _size_now(folder, name) == reader.size:
                folder.remove(name)
                return
            try:
                credit = credit_bytes if plan.has_expired_slices else None
                with rewriting(folder, name, reader, credit) as rewrite:
                    yield from _Compactor(plan, rewrite).write()
                    yield from rewrite.finish(plan.end, settle)
            except BelowFloor:
                if plan.has_expired_slices:
                    raise
                return
            is_done = not plan.has_more


def _size_now(folder: Folder, name: str) -> int:
    with layout.reading(folder, name) as reader:
        return reader.size


@dataclass
class _Plan:
    """What becomes of a file up to byte `end`. Blocks before `settled_end` were compacted before.

    `untouched` holds the ranges of the image block, of damage, and of kinds that we do not know.
    """

    reader: Reader
    tiers: Tiers
    tombstones: Sequence[Tombstone]
    summary: Summary | None = None
    settled_end: int = 0
    end: int = blocks.PREAMBLE_SIZE
    sequence: int = 0
    has_more: bool = False
    has_expired_slices: bool = False
    is_empty: bool = True
    untouched: list[tuple[int, int]] = field(default_factory=list)
    slices: dict[tuple[int, int], list[Header]] = field(default_factory=lambda: defaultdict(list))
    names: NameHistory = field(default_factory=NameHistory)
    names_blocks: list[Header] = field(default_factory=list)

    def is_worthwhile(self) -> Steps[bool]:
        """Return whether a rewrite would merge or remove anything. It also finds the summary."""
        is_overdue = has_new_work = False
        last_slice = None
        for header in paced(self.reader):
            if header is None:
                yield
            elif header.kind == COUNTS_BLOCK:
                own = header.start_ns, header.duration_ns
                self.has_expired_slices |= self._has_expired(header)
                is_overdue |= self.tiers.slice_for(*own) != own
                has_new_work |= own == last_slice
                last_slice = own
            elif header.kind == NAMES_BLOCK:
                has_new_work = True
            elif header.kind == SUMMARY_BLOCK and (summary := Summary.read(self.reader, header)):
                self.summary, self.settled_end, has_new_work = summary, header.end, False
        return self.has_expired_slices or is_overdue or has_new_work

    def fill(self) -> Steps[None]:
        new_blocks = 0
        for header in paced(self.reader):
            if header is None:
                yield
                continue
            is_full = new_blocks >= MAX_NEW_BLOCKS or (new_blocks and self.names.size >= MAX_NAMES)
            # Only between flushes, since a flush's names also apply to its own counts.
            if is_full and header.sequence > self.sequence:
                self.has_more, self.is_empty = True, False
                return
            new_blocks += header.position >= self.settled_end
            if header.position > self.end:
                self._leave(self.end, header.position)
            self.end, self.sequence = header.end, max(self.sequence, header.sequence)
            self._place(header)
            if header.kind == NAMES_BLOCK:
                yield
        self.is_empty &= not (self.slices or self.reader.damage or self.end < self.reader.size)

    def _place(self, header: Header) -> None:
        if header.kind == COUNTS_BLOCK:
            if not self._has_expired(header):
                own = header.start_ns, header.duration_ns
                self.slices[self.tiers.slice_for(*own)].append(header)
        elif header.kind == NAMES_BLOCK and self._learn_names(header):
            self.names_blocks.append(header)
        elif header.kind == IMAGE_BLOCK:
            self.untouched.append((header.position, header.end))
        elif header.kind != SUMMARY_BLOCK:
            self._leave(header.position, header.end)

    def _leave(self, start: int, end: int) -> None:
        self.untouched.append((start, end))
        self.is_empty = False

    def _learn_names(self, header: Header) -> bool:
        try:
            if block := self.reader.block(header):
                self.names.add(block)
        except ValueError:
            return False
        return block is not None

    def _has_expired(self, header: Header) -> bool:
        return any(
            tombstone.removes(header.end_ns, header.sequence) for tombstone in self.tombstones
        )


class _Compactor:
    """Writes a plan. JIT names move into the series that they name, to age and expire with them."""

    def __init__(self, plan: _Plan, rewrite: Rewrite) -> None:
        self._plan, self._reader, self._rewrite = plan, plan.reader, rewrite
        self._needs_names_blocks = False
        self._shares_trees = plan.reader.read(0, blocks.PREAMBLE_SIZE) == _CURRENT_PREAMBLE
        oldest_ns = min((h.end_ns for listed in plan.slices.values() for h in listed), default=None)
        referenced = plan.summary.referenced if plan.summary and oldest_ns is not None else {}
        self._referenced: References = {
            name: ns for name, ns in referenced.items() if ns >= (oldest_ns or 0)
        }

    def write(self) -> Steps[None]:
        plan = self._plan
        for start, end in [(0, blocks.PREAMBLE_SIZE), *plan.untouched]:
            yield from self._rewrite.copy(start, end)
        for (start_ns, width_ns), headers in sorted(plan.slices.items()):
            if (yield from self._is_finished(start_ns, width_ns, headers)):
                for header in headers:
                    yield from self._copy(header)
            else:
                yield from self._merge(start_ns, width_ns, headers)
        for header in plan.names_blocks if self._needs_names_blocks else ():
            yield from self._rewrite.copy(header.position, header.end)
        self._rewrite.write(Summary(plan.sequence, self._referenced).encode())

    def _is_finished(self, start_ns: int, width_ns: int, headers: list[Header]) -> Steps[bool]:
        plan = self._plan
        if any(header.start_ns != start_ns or header.duration_ns < width_ns for header in headers):
            return False
        if len(headers) > 1 and headers[-1].position >= plan.settled_end:
            return False
        for header in headers if plan.names_blocks else ():
            for key, histogram in self._decode(header) or ():
                if plan.names.names_for(header.sequence, key, histogram) != (histogram.names or {}):
                    return False
                if plan.names.caller_names_for(header.sequence, key, histogram):
                    return False
            yield
        return True

    def _merge(self, start_ns: int, width_ns: int, headers: list[Header]) -> Steps[None]:
        # A slice whose length does not divide the hour may reach into the next one.
        end_ns = max(start_ns + width_ns, *(header.end_ns for header in headers))
        merger, sequence = Merger(shares_trees=self._shares_trees), 0
        for header in headers:
            series = self._decode(header)
            if series is None:
                yield from self._copy(header)
            for key, histogram in series or ():
                names = self._plan.names.names_for(header.sequence, key, histogram)
                callers = self._plan.names.caller_names_for(header.sequence, key, histogram)
                if callers and (stacks := histogram.stacks):
                    histogram.stacks = with_caller_names(stacks, callers)
                merger.add(key, histogram, names)
                tree = histogram.stack_tree
                add_references(self._referenced, tree.images if tree else (), end_ns)
                # The highest, so that an address with no name yet takes only one given later.
                sequence = max(sequence, header.sequence)
                yield
            if merger.rows >= MAX_ROWS or header is headers[-1]:
                for data in merger.blocks(sequence, start_ns, end_ns - start_ns):
                    self._rewrite.write(data)
                    yield
                merger = Merger(shares_trees=self._shares_trees)

    def _decode(self, header: Header) -> list[tuple[Key, Histogram]] | None:
        """Return a block's series, or None if it is damaged or merging would lose a column."""
        try:
            block = self._reader.block(header)
            return samplefile.decode_counts(block, is_strict=True) if block else None
        except ValueError:
            self._needs_names_blocks = True
            return None

    def _copy(self, header: Header) -> Steps[None]:
        if header.position >= self._plan.settled_end:
            add_stack_references(self._referenced, self._reader, header)
        yield from self._rewrite.copy(header.position, header.end)
