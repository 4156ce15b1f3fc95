cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from opcollect.bpf.layout cimport PYTHON_MAGIC, PythonFrame, PythonRecord
from opcollect.drain.process_table cimport ProcessTable
from opcollect.drain.quota cimport Quota
from opcollect.perf.abi cimport perf_event_header
from opcollect.support cimport Lock

@cython.final
cdef class Definitions:
    cdef Lock lock
    cdef ProcessTable processes
    cdef uint8_t *log
    cdef size_t size
    cdef size_t capacity
    cdef Quota quota

    cdef void add(self, const PythonRecord *record) noexcept nogil

cdef inline bint is_python_record(const perf_event_header *header) noexcept nogil:
    """Whether a record of the type of a sample is one of Python's frames, and fits its parts."""
    cdef const PythonRecord *record = <const PythonRecord *>(header + 1)
    return (
        header.size >= sizeof(perf_event_header) + sizeof(PythonRecord)
        and record.magic == PYTHON_MAGIC and record.definition_bytes % 8 == 0
        and <uint64_t>record.definition_bytes + <uint64_t>record.frame_count * sizeof(PythonFrame)
        <= header.size - sizeof(perf_event_header) - sizeof(PythonRecord)
    )
