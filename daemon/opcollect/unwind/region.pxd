# A stretch of code that is being analysed, with what is known of each of its bytes.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from opcollect.unwind.decoding cimport Abi
from opcollect.unwind.instructions cimport NEXT, Instruction

# Why a place is taken for the start of a function. The less reason, the more must be proven.
cdef enum Evidence:
    UNTRIED
    GUESSED  # Other code ends there, or data points to it.
    LOCAL_SYMBOL  # Compilers also give one to the cold part of a function.
    DECLARED  # It has a global symbol or an FDE, or proven code makes a tail call to it.
    CALLED

# The bits of a byte's mark. The low ones hold the best Evidence with which it was tried.
cdef enum:
    TRIED = 0x07
    BOUNDARY = 0x08  # A function starts or ends here.
    HAS_SIZE = 0x10  # The function that starts here reaches to the next boundary.
    NOT_RETURNED_TO = 0x20  # The call before it does not return.
    INTERIOR = 0x40  # A branch leads here in a function that could not be proven.
    IS_LEAF = 0x80  # The function that starts here returns, and calls nothing.

ctypedef struct Region:
    const Abi *abi
    const uint8_t *code
    uint64_t elf_address
    uint32_t size
    uint8_t *marks
    uint8_t *seen  # the control flow graph's own; all zero between two functions
    uint16_t *rule_numbers  # 0 until a rule is proven
    int64_t budget  # The steps of work that are left. Analysis stops when it is used up.

cdef inline void decode_at(Region *region, uint32_t position, Instruction *out) noexcept nogil:
    region.budget -= 1
    region.abi.decode(region.code + position, region.size - position, out)

cdef inline bint is_open(const Region *region, int64_t position) noexcept nogil:
    """Whether a position is in the region, and has no rule yet."""
    return 0 <= position < region.size and region.rule_numbers[position] == 0

cdef inline uint32_t after_padding(Region *region, uint32_t position, bint is_run) noexcept nogil:
    """Skip the padding at a position. If it `is_run`, that is only what execution passes."""
    cdef Instruction this
    while is_open(region, position) and not region.marks[position] & BOUNDARY and region.budget > 0:
        decode_at(region, position, &this)
        if not this.is_padding or (is_run and this.flow != NEXT):
            break
        position += this.length
    return position
