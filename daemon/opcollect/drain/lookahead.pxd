from libc.stdint cimport uint64_t

from opcollect.drain.processes cimport Processes
from opcollect.perf.ring cimport Cursor
from opcollect.drain.totals cimport Totals

cdef uint64_t look_ahead(const Cursor *ring, Processes processes, Totals by_process) noexcept nogil
