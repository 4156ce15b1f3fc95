from libc.stdint cimport uint64_t

from opctld.drain.processes cimport Processes
from opctld.drain.ring cimport Cursor
from opctld.drain.totals cimport Totals

cdef uint64_t look_ahead(const Cursor *ring, Processes processes, Totals by_process) noexcept nogil
