"""The form of an unwind table, and the registers of each architecture. See rules.h."""

import os


cdef Machine[3] machines


cdef describe(Architecture architecture, mask, by_dwarf_number, columns, link_register, code_bits):
    cdef Machine *machine = &machines[<int>architecture]
    machine.architecture, machine.sample_mask = architecture, mask
    machine.register_count = len(by_dwarf_number)
    machine.link_register, machine.code_mask = link_register, (1 << code_bits) - 1
    for number, place in enumerate(by_dwarf_number):
        machine.by_dwarf_number[number] = place
    for column, number in enumerate(columns):
        machine.columns[column] = by_dwarf_number[number]


# A sample has ax, bx, cx, dx, si, di, bp, sp, ip, r8 to r15. The columns are sp, ip, bp, bx, r12.
describe(
    X86_64, 0xFF01FF, [0, 3, 2, 1, 4, 5, 6, 7, *range(9, 17), 8], [7, 16, 6, 3, 12],
    FROM_NOWHERE, 64,
)
# A sample has x0 to x30, sp, pc. Above its 48 bits, a return address may carry a signature.
describe(ARM64, 0x1FFFFFFFF, list(range(33)), [31, 32, 29, 19, 30], 30, 48)

NATIVE = {"x86_64": X86_64, "aarch64": ARM64}.get(os.uname().machine)


cdef const Machine *machine_of(int architecture) except NULL:
    if architecture != X86_64 and architecture != ARM64:
        raise ValueError("stacks of this architecture cannot be unwound")
    return &machines[architecture]


def sample_mask(int architecture):
    return machine_of(architecture).sample_mask


def column_places(int architecture):
    return bytes(machine_of(architecture).columns[:COLUMNS])


def code_mask(int architecture):
    return machine_of(architecture).code_mask
