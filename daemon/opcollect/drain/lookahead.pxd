from libc.stdint cimport uint64_t

from opcollect.drain.process_table cimport ProcessTable
from opcollect.drain.totals cimport Totals
from opcollect.perf.ring cimport Cursor

cdef uint64_t look_ahead(
    const Cursor *ring, ProcessTable processes, Totals by_process
) noexcept nogil
