from opcollect.drain.process_table cimport ProcessTable

cdef class Processes(ProcessTable):
    pass
