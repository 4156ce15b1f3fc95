"""The walk along stacks. An input has a table, and samples with their registers and stack bytes."""

import contextlib
import struct

import msgpack

from opcollect.drain.files import Kind
from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import Architecture, RuleKind
from opcore.symboltable import Segment
from tests.fuzz.mutation import unpacked
from tests.support import replay
from tests.support.unwinding import (
    KERNEL_CONTEXT,
    STACK,
    USER_CONTEXT,
    Unwinder,
    chain,
    copy,
    handover,
    walked,
)

_APP, _LIB, _TEXT = 0x1000, 0x5000, 0xFFFFFFFF81000000
_ARCHITECTURES = (None, Architecture.X86_64, Architecture.ARM64, Architecture.X86_64)
_WITH_BPF = 3


def _table(architecture):
    sp, fp, pc = (31, 29, 32) if architecture == Architecture.ARM64 else (7, 6, 16)
    rows = Rows(architecture or Architecture.X86_64, [Segment(0, 0x1000, 0)])
    rows.infer(0, 0x100, RuleKind.ENTRY)
    rows.infer(0x100, 0x200, RuleKind.ORDINARY, (sp, 16), {pc: -8, fp: -16})
    rows.infer(0x200, 0x300, RuleKind.ORDINARY, (fp, 16), {pc: -8, fp: -16})
    rows.infer(0x300, 0x400, RuleKind.SIGNAL, (sp, 0), {pc: 0, sp: 8})
    return rows.pack()


def seeds():
    words = [STACK + 16, _LIB + 0x210, 0, _LIB + 0x310, _APP + 0x100, STACK + 48, 0, _APP + 9]
    for number, architecture in enumerate(_ARCHITECTURES):
        user = copy(words, architecture, pc=_APP + 0x110) if architecture else []
        if number == _WITH_BPF:
            rest = handover({STACK: words[:2], STACK + 16: words[2:]}, pc=_APP + 0x111)
            user = walked([], rest)
        kernel, pointers = (KERNEL_CONTEXT, _TEXT, _TEXT + 9), (USER_CONTEXT, _APP, *words[1::2])
        yield msgpack.packb(
            [
                ("table", number, _table(architecture)),
                *(
                    ("sample", mode, struct.pack(f"{len(body)}Q", *body))
                    for mode, body in [
                        (replay.USER, chain() + user),
                        (replay.USER, chain(*pointers) + user),
                        (replay.KERNEL, chain(*kernel, *pointers) + user),
                    ]
                ),
                ("pass", 1, b""),
                ("remap", _LIB, b""),
                ("flush", 0, b""),
            ]
        )


def check(data):
    steps = [step for step in unpacked(data, str, int, bytes) if 0 <= step[1] < 2**63]
    _, number, table = next((step for step in steps if step[0] == "table"), ("", 1, b""))
    number %= len(_ARCHITECTURES)
    machine = Unwinder({}, _ARCHITECTURES[number], size=1 << 16, has_raw_data=number == _WITH_BPF)
    with contextlib.suppress(ValueError):
        machine.unwinder.tables.put(table)
        machine.tables = {"/app": table, "/lib": table}
    machine.drain.kernel.map(Kind.KERNEL, b"[kernel]", 1, 0, _TEXT, _TEXT + 0x10000)
    process = machine.processes[0]
    process.write(replay.launch(1, 7, "/app"), replay.mmap(3, 7, _LIB, 0x1000, "/lib", inode=2))
    process.write(replay.mmap(4, 7, _LIB + 0x1000, 0x1000, "//anon"))
    with_stacks = 0
    for time, (kind, number, raw) in enumerate(steps[:60], 10):
        if kind == "sample":
            body = struct.unpack_from(f"{min(len(raw) // 8, 80)}Q", raw)
            address = _TEXT if number == replay.KERNEL else _APP + 0x110
            machine.samples[0].write(replay.sample(time, 7, address, mode=number % 8, extras=body))
        elif kind == "remap":
            process.write(replay.mmap(time, 7, number, 0x800, "/lib", inode=time))
        elif kind == "pass":
            machine.drain.drain(time)
            machine.resolve() if number else machine.unwinder.tables.clear()
        elif kind == "flush":
            with_stacks += machine.stacks(time, waits_for_tables=not number).total()
    with_stacks += machine.stacks().total()

    outcomes = machine.outcomes()
    outcomes.pop("stacks_without_copy", 0)  # They are among the whole ones.
    assert with_stacks == machine.drain.counters()["accepted"] == sum(outcomes.values())
    assert machine.unwinder.parked_bytes == 0
