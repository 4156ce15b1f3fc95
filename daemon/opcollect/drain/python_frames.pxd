from libc.stdint cimport uint64_t

from opcollect.bpf.layout cimport PythonFrame
from opcollect.drain.callchains cimport Frame
from opcollect.drain.files cimport Interpreter

# In place of a fingerprint.
cpdef enum Missing:
    UNKNOWN_FUNCTION = 0
    NO_BPF = 1
    UNKNOWN_LAYOUT = 2
    NOT_READ = 3

ctypedef struct PythonStack:
    const PythonFrame *frames
    size_t count
    bint is_whole

ctypedef struct NativeStack:
    const Frame *frames
    size_t count
    bint is_whole
    const Interpreter *interpreter
    uint64_t bias  # of the interpreter's code

cdef size_t interleave(
    Frame *merged, const NativeStack *native, const PythonStack *python
) noexcept nogil
cdef size_t mark(Frame *merged, const NativeStack *native, Missing reason) noexcept nogil
