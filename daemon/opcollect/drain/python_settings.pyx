"""How the daemon tells the drain what to record of Python, and which files hold an interpreter."""

from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memcpy, memset

from opcollect.bpf.layout cimport PythonLayout
from opcollect.drain.files cimport (
    MAX_LOOP_PARTS, USER, CodeRange, File, Files, HeldFile, Interpreter,
)
from opcollect.drain.process_table cimport ProcessTable
from opcollect.support cimport Lock

from array import array


cdef int convert(Interpreter *target, found) except -1:
    cdef bytes layout = array("H", found.layout).tobytes()
    if len(layout) != sizeof(PythonLayout) or len(found.loop) > MAX_LOOP_PARTS:
        raise ValueError("it is no interpreter")
    memset(target, 0, sizeof(Interpreter))
    memcpy(&target.layout, <const char *>layout, sizeof(PythonLayout))
    target.runtime, target.code_type = found.runtime % 2**64, found.code_type % 2**64
    for index, (start, size) in enumerate(found.loop):
        target.loop[index] = CodeRange(start, size)
    return 0


cdef class PythonSettings:
    cdef Lock lock
    cdef Files files
    cdef ProcessTable processes

    def __cinit__(self, Lock lock, Files files, ProcessTable processes):
        self.lock, self.files, self.processes = lock, files, processes

    def configure(self, *, bint frames, bint scripts):
        with self.lock:
            self.processes.interpreters.is_on, self.processes.reads_scripts = frames, scripts
            self.processes.list_all_python()

    def use_map(self, memory, buckets, seed):
        cdef bint was_on
        with self.lock:
            was_on, self.processes.interpreters.is_on = self.processes.interpreters.is_on, False
            self.processes.list_all_python()
            self.processes.interpreters.is_on = was_on
            self.processes.interpreters.use_map(memory, buckets, seed)
            self.processes.list_all_python()

    def set_interpreter(self, source, found):
        cdef Interpreter interpreter
        cdef File *file
        cdef HeldFile held = HeldFile()
        cdef bytes name = source.name
        if found is not None:
            convert(&interpreter, found)
        with self.lock:
            held.files = self.files
            held.file = file = self.files.hold(USER, name, source.device, source.inode)
            if file == NULL or (found is None and file.interpreter == NULL) or (
                found is not None and file.interpreter != NULL
                and memcmp(file.interpreter, &interpreter, sizeof(Interpreter)) == 0
            ):
                return held
            free(file.interpreter)
            file.interpreter = NULL if found is None else <Interpreter *>malloc(sizeof(Interpreter))
            if file.interpreter != NULL:
                file.interpreter[0] = interpreter
            self.processes.interpreters.changes += 1
            self.processes.list_all_python()
        return held
