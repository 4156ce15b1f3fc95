from libc.stdint cimport int32_t, uint32_t

from opcollect.unwind.instructions cimport Decoder
from opcollect.unwind.rules cimport Machine

# An architecture's decoder and calling convention.
ctypedef struct Abi:
    const Machine *machine
    Decoder decode
    int register_count  # The general registers have places below this.
    int sp
    int frame_pointer
    uint32_t caller_saved
    int32_t pushed_by_call  # bytes
    int32_t red_zone  # the bytes below sp that a signal leaves alone
    int alignment  # of instructions

cdef const Abi *abi_of(int architecture) except NULL
