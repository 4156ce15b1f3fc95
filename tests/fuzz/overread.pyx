"""A decoder with a fault on purpose: one kind of record is trusted to give its own length."""

from libc.stdint cimport uint8_t


def checksum(bytes record not None):
    cdef const uint8_t *data = record
    cdef size_t index, total = 0, length = len(record)
    if length >= 4 and data[0] == 0xB1:
        if data[1] == 0x4F:
            if data[2] == 0x50:
                length = data[3]
    for index in range(length):
        total += data[index]
    return total
