from libc.stdint cimport uint32_t, uint64_t

from opcollect.bpf.layout cimport PythonLayout
from opcollect.support cimport Lock

cpdef enum Kind:
    USER = 0
    KERNEL = 1
    BPF = 2
    SCRIPT = 3  # Only a name, of what a Python interpreter was told to run.

# Images that need no identifying. FIXED_IMAGES has their names.
cdef enum:
    UNKNOWN_IMAGE = 1
    ANON_IMAGE = 2
    KERNEL_IMAGE = 3
    GUEST_KERNEL_IMAGE = 4
    GUEST_USER_IMAGE = 5
    HYPERVISOR_IMAGE = 6
    FIXED_END = 7

    FILE_BUCKETS = 8192
    MAX_LOOP_PARTS = 3

ctypedef struct CodeRange:
    uint64_t start
    uint64_t size

# opcollect/interpreter/binaries.py describes it.
ctypedef struct Interpreter:
    uint64_t runtime
    uint64_t code_type
    CodeRange loop[MAX_LOOP_PARTS]
    PythonLayout layout

cdef struct File:
    File *next
    uint64_t hash
    uint64_t device
    uint64_t inode
    uint64_t generation  # of the inode, at its last mapping
    uint64_t muted_until  # Mmaps reports no mapping of it before then.
    size_t queued_as  # its place in the queue of Mmaps, from 1; or 0
    size_t references
    Interpreter *interpreter  # NULL unless it is known to hold one
    Kind kind
    bint listed
    bint is_python_command
    char name[1]

ctypedef struct Pattern:
    const char *text
    bint is_glob
    bint matched

cdef class Files:
    cdef Lock lock
    cdef File *buckets[FILE_BUCKETS]
    cdef File *fixed[FIXED_END]
    cdef uint64_t seed
    cdef readonly size_t count
    cdef list spellings
    cdef Pattern *patterns
    cdef size_t pattern_count
    cdef bint met_unlisted

    cdef File *hold(
        self, Kind kind, const char *name, uint64_t device, uint64_t inode
    ) noexcept nogil
    cdef void drop(self, File *file) noexcept nogil
    cdef bint is_listed(self, File *file) noexcept nogil

# Keeps a file in the table, and so what is known of it.
cdef class HeldFile:
    cdef Files files
    cdef File *file

cdef inline File *share(File *file) noexcept nogil:
    if file != NULL:
        file.references += 1
    return file

cdef bint pattern_matches(const Pattern *pattern, const char *name) noexcept nogil
cpdef bint is_named_python(const char *path) noexcept nogil
