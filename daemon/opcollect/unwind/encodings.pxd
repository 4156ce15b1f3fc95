# Reads DWARF's numbers. A read past the end gives 0 and sets `failed`, to be checked afterwards.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint64_t

ctypedef struct Reader:
    const uint8_t *at
    const uint8_t *end
    bint failed

cdef inline Reader take(Reader *reader, uint64_t size) noexcept nogil:
    """Consume the next bytes, and return a reader of them."""
    if size > <uint64_t>(reader.end - reader.at):
        reader.at, reader.failed = reader.end, True
        return Reader(reader.end, reader.end, True)
    reader.at += size
    return Reader(reader.at - size, reader.at, False)

cdef inline uint64_t fixed(Reader *reader, size_t size) noexcept nogil:
    cdef Reader part = take(reader, size)
    cdef uint64_t value = 0
    while part.end > part.at:
        part.end -= 1
        value = value << 8 | part.end[0]
    return value

cdef inline uint64_t leb128(Reader *reader, bint is_signed) noexcept nogil:
    cdef uint64_t value = 0, byte = 0x80
    cdef int shift = 0
    while byte & 0x80 and shift < 64:
        byte = fixed(reader, 1)
        value |= (byte & 0x7F) << shift
        shift += 7
    if byte & 0x80:
        reader.failed = True
    if is_signed and byte & 0x40 and shift < 64:
        value |= ~<uint64_t>0 << shift
    return value

cdef inline uint64_t encoded(Reader *reader, uint8_t encoding) noexcept nogil:
    """Read a number in the format that the low half of a DW_EH_PE_* byte names."""
    encoding &= 0x0F
    if encoding == 0x0B:
        return <int64_t><int32_t>fixed(reader, 4)
    if encoding == 0x0A:
        return <int64_t><int16_t>fixed(reader, 2)
    if encoding == 0x02 or encoding == 0x03:
        return fixed(reader, 2 if encoding == 0x02 else 4)
    if encoding == 0x00 or encoding == 0x04 or encoding == 0x0C:
        return fixed(reader, 8)
    if encoding == 0x01 or encoding == 0x09:
        return leb128(reader, encoding == 0x09)
    reader.failed = True
    return 0
