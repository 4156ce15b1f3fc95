from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.address_space cimport AddressSpace
from opcollect.drain.files cimport File, Files
from opcollect.drain.interpreters cimport Interpreters, Listing
from opcollect.drain.jit_events cimport JitEvents
from opcollect.drain.process_starts cimport ProcessStarts, Origin
from opcollect.drain.published cimport Publication, PublishedMappings
from opcollect.drain.threads cimport Thread, ThreadGroup, Threads
from opcollect.support cimport Lock

cdef extern from "<stdint.h>":
    const uint32_t NO_OWNER "UINT32_MAX"
    # What a task reports in the last moments of its exit, once its pid is freed.
    const uint32_t RELEASED_PID "UINT32_MAX"

cdef enum:
    PROCESS_BUCKETS = 16384

cpdef enum Wanted:
    OWNER = 1
    MAPS = 2
    PERF_MAP = 4
    RANK = 8
    CHECK = 16
    THREAD_NAMES = 32
    SCRIPT_NAME = 64

# A process generation: a span of time in which a pid ran one program for one owner, in the
# same cgroups.
cdef struct Generation:
    Generation *previous
    uint64_t since
    uint64_t known_at  # when its mappings were last known from scratch; 0 if never
    uint64_t stale_from  # when records about it may first have been lost
    uint64_t started_at
    uint64_t executed_at  # when its program began, perhaps in a parent, or else `started_at`
    uint64_t checked_at  # when /proc was last asked about it
    uint64_t membership  # stands for its cgroups, where samples do not tell them; else 0
    uint32_t owner
    uint32_t last_owner  # of its parent or its predecessor, where `owner` is not known
    uint32_t rank  # its MPI rank plus 1, or 0; inherited until `knows_rank`
    bint knows_rank
    File *app
    File *script  # of a Python command, or until `knows_script` of the one before it
    bint knows_script
    AddressSpace *space
    bint awaits_app
    bint is_selected

cdef struct Process:
    Process *next
    Process *next_expiring
    Generation *generation
    uint64_t exited_at
    uint64_t check_at  # Its next sample from then on has its mappings compared with /proc.
    uint32_t pid
    int needs
    bint is_unchecked  # It was sampled since its mappings and their files were last compared.
    bint has_unmapped_samples
    uint64_t changed_at  # when it last mapped anything
    uint64_t mapped_at  # when it last mapped a file
    uint64_t perf_map_wanted_at
    bint is_expiring
    bint selected_at_exec
    ThreadGroup threads
    Publication publication
    Listing listing

cdef class ProcessTable:
    cdef Lock lock
    cdef Files files
    cdef Process *buckets[PROCESS_BUCKETS]
    cdef Process *expiring
    cdef readonly ProcessStarts starts
    cdef readonly JitEvents jit_events
    cdef Threads threads
    cdef readonly PublishedMappings published
    cdef readonly Interpreters interpreters
    cdef readonly size_t count
    cdef uint32_t *wanted
    cdef size_t wanted_count
    cdef size_t wanted_capacity
    cdef uint64_t loss_ended_at
    cdef bint is_live
    cdef bint is_filtering
    cdef public bint gets_owner_changes
    cdef public bint polls_proc
    cdef public bint misses_moves
    cdef bint reads_ranks
    cdef bint reads_scripts
    cdef bint has_urgent_wants

    cdef Process *find(self, uint32_t pid) noexcept nogil
    cdef Process *find_or_add(self, uint32_t pid) noexcept nogil
    cdef Generation *begin_generation(
        self, Process *process, const Generation *model, uint64_t time
    ) noexcept nogil
    cdef void drop_generations(self, Generation *generation) noexcept nogil
    cdef void want(self, Process *process, int needs) noexcept nogil
    cdef void want_what_is_missing(self, Process *process) noexcept nogil
    cdef bint lacks_script(self, const Generation *generation) noexcept nogil
    cdef void list_python(self, Process *process) noexcept nogil
    cdef void list_all_python(self) noexcept nogil
    cdef void announce(self, const Process *process, Origin origin) noexcept nogil
    cdef void announce_all(self) noexcept nogil
    cdef void expire_later(self, Process *process) noexcept nogil
    cdef void mark_stale_from(self, Process *process, uint64_t time) noexcept nogil

    cdef void fork(self, uint32_t pid, uint32_t parent_pid, uint64_t time) noexcept nogil
    cdef void execute(self, uint32_t pid, uint64_t time) noexcept nogil
    cdef void exit(self, uint32_t pid, uint64_t time) noexcept nogil
    cdef void change_owner(self, uint32_t pid, uint32_t owner, uint64_t time) noexcept nogil
    cdef void move(self, Process *process, uint64_t membership, uint64_t time) noexcept nogil
    cdef void map(
        self, uint32_t pid, uint64_t time, uint64_t start, uint64_t end, uint64_t file_offset,
        const char *name, uint64_t device, uint64_t inode,
    ) noexcept nogil
    cdef void track_threads(self, bint is_on) except *
    cdef Thread *thread_of(self, Process *process, uint32_t tid, uint64_t time) noexcept nogil
    cdef void fork_thread(
        self, uint32_t pid, uint32_t tid, uint32_t parent_pid, uint32_t parent_tid, uint64_t time
    ) noexcept nogil
    cdef void name_thread(
        self, uint32_t pid, uint32_t tid, const char *name, uint64_t time, bint is_exec
    ) noexcept nogil
    cdef void exit_thread(self, uint32_t pid, uint32_t tid, uint64_t time) noexcept nogil
    cdef void mark_stale(self, uint64_t since, uint64_t until) noexcept nogil
    cdef void sampled(self, Process *process, uint64_t time) noexcept nogil
    cdef bint has_mapping(
        self, uint32_t pid, uint64_t runtime_address, uint64_t mapped_at
    ) noexcept nogil
    cdef void expire(self, uint64_t cutoff) noexcept nogil

cdef inline bint passes_pid_filter(ProcessTable table, const Generation *generation) noexcept nogil:
    return generation.is_selected or not table.is_filtering

cdef inline uint32_t owner_of(uint32_t real_uid, uint32_t effective_uid) noexcept nogil:
    """Return a process's owner. One with any of root's power is root's, so no user reads it."""
    return 0 if real_uid == 0 else effective_uid

cdef inline uint32_t presumed_owner(const Generation *generation) noexcept nogil:
    """Return whom to charge for the daemon's work, which cannot wait for a certain owner."""
    return generation.owner if generation.owner != NO_OWNER else generation.last_owner
