from libc.stdint cimport uint8_t

from opcollect.unwind.instructions cimport Instruction

cdef void decode(const uint8_t *code, size_t size, Instruction *out) noexcept nogil
