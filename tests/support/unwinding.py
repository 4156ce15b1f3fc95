"""Replays samples that carry call chains and copies of the stack."""

from collections import Counter

from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import Architecture, RuleKind
from opcollect.unwind.tables import NO_TABLE
from opcore.model.stacks import WHOLE
from opcore.symboltable import Segment
from tests.support import replay

KERNEL_CONTEXT, USER_CONTEXT = 2**64 - 128, 2**64 - 512
STACK = 0x7FFE_0000
MAX_CHAIN = 8
STACK_PARTS = 4
RSP, RIP = 7, 16  # DWARF's numbers
# In the order of a sample.
REGISTERS = {
    Architecture.X86_64: [
        *("ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "pc"),
        *(f"r{number}" for number in range(8, 16)),
    ],
    Architecture.ARM64: [*(f"x{number}" for number in range(31)), "sp", "pc"],
}


def chain(*addresses):
    return [len(addresses), *addresses]


def copy(words, architecture=Architecture.X86_64, *, abi=2, **registers):
    """Return the registers, and a stack of these words from STACK up."""
    values = [{"sp": STACK, **registers}.get(name, 0) for name in REGISTERS[architecture]]
    size = 8 * len(words)
    return [abi, *values, size, *words, size]


def user_sample(time, pid, pc, words, architecture=Architecture.X86_64, **registers):
    extras = chain() + copy(words, architecture, pc=pc, **registers)
    return replay.sample(time, pid, pc, extras=extras)


def handover(parts, *, pc):
    """Return x86 registers at a return address, and the words of a stack by their addresses."""
    values = [{"sp": STACK, "pc": pc}.get(name, 0) for name in REGISTERS[Architecture.X86_64]]
    return [*values, *[0] * (34 - len(values)), 2 ** len(values) - 1, False], parts


def walked(frames, rest=None, *, period=1, skipped=0):
    """Return the BPF program's raw data. A frame is an address, a table and a file offset.

    Each lies 256 bytes further up the stack than the one before.
    """
    words = [
        word
        for index, (address, table, offset) in enumerate(frames)
        for word in (address, STACK + 0x100 * index, offset << 32 | table)
    ]
    if rest:
        registers, parts = rest
        position = 8 * (len(words) + len(registers) + 2 * STACK_PARTS)
        words += registers
        for address, part in [*parts.items(), *[(0, [])] * STACK_PARTS][:STACK_PARTS]:
            words += [address, 8 * len(part) << 32 | position]
            position += 8 * len(part)
        words += [word for part in parts.values() for word in part]
    tgid, size = 1, 20 + 8 * len(words)
    return [tgid << 32 | size, period, (not rest) << 48 | len(frames) << 32 | skipped, *words]


def plain_table(frame_bytes=8):
    """Return a table for 4 KB of x86 code: an entry below 0x100, then frames of one size."""
    rows = Rows(Architecture.X86_64, [Segment(0, 0x1000, 0)])
    rows.infer(0, 0x100, RuleKind.ENTRY)
    rows.infer(0x100, 0x800, RuleKind.ORDINARY, (RSP, frame_bytes), {RIP: -8})
    return rows.pack()


class Unwinder(replay.Machine):
    """A machine whose samples have stacks. `tables` has each file's unwind table, by its name."""

    def __init__(self, tables, architecture=Architecture.X86_64, size=1 << 18, **description):
        super().__init__(
            1, size=size, max_chain=MAX_CHAIN, architecture=architecture, **description
        )
        self.tables = tables
        self.unwinder = self.drain.unwinder
        self.asked = Counter()
        self.table_numbers = {}

    def resolve(self):
        for source, mappings in self.drain.unresolved.take_new().items():
            name = source.name.decode()
            self.asked[name] += 1
            number = {v: k for k, v in self.names.items()}.get(name, len(self.names) + 1)
            self.names[number] = name
            table = self.unwinder.tables.put(self.tables[name]) if name in self.tables else NO_TABLE
            self.table_numbers[name] = table
            self.drain.unresolved.resolve([mapping.number for mapping in mappings], number, table)

    def stacks(self, now=replay.SECOND, *, waits_for_tables=True):
        """Return samples by stack: whether it is whole, then its frames, innermost first."""
        self.drain.drain(now)
        self.drain.seal()
        while waits_for_tables and (self.resolve() or self.drain.resume_stacks()):
            pass
        if waits_for_tables:
            self.resolve()
        found = Counter()
        for series in self.drain.collect():
            counts = series.histogram.stacks.counts() if series.histogram.stacks else {}
            for (root, frames), (samples, _) in counts.items():
                named = [(self.names.get(image) or image.name.decode(), at) for image, at in frames]
                found[root == WHOLE, *reversed(named)] += samples
        return found

    def outcomes(self):
        return {name: count for name, count in self.unwinder.counters().items() if count}
