# LEB128, in which the store's columns are written.

from libc.stdint cimport uint8_t, uint64_t

cdef enum:
    MAX_VARINT_BYTES = 10

cdef inline uint8_t *put_varint(uint8_t *out, uint64_t value) noexcept nogil:
    while value >= 0x80:
        out[0] = (value & 0x7F) | 0x80
        out += 1
        value >>= 7
    out[0] = <uint8_t>value
    return out + 1

cdef inline const uint8_t *get_varint(
    const uint8_t *position, const uint8_t *end, uint64_t *value
) except NULL:
    """Returns the position after it."""
    cdef int shift = 0
    value[0] = 0
    while position != end and shift <= 63:
        value[0] |= <uint64_t>(position[0] & 0x7F) << shift
        shift += 7
        position += 1
        if position[-1] < 0x80:
            return position
    raise ValueError("a column is cut short")
