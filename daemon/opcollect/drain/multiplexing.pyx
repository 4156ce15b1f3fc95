"""Finds the factor by which a ring's samples are scaled while their event shares a counter.

It is enabled over running time, for each ring and each window of about a pass. The kernel takes
an event off its counter for two reasons. Rotation costs every task on that CPU alike. But a task's
pinned events, such as PAPI's, displace it only while that task runs, and that time is no other
task's. So the factor is cut down to what the sampled tasks have really run.
"""

from libc.stdint cimport uint32_t
from libc.stdio cimport snprintf, sscanf
from libc.string cimport strstr
from posix.fcntl cimport O_CLOEXEC, O_RDONLY, open
from posix.unistd cimport close, read

from opcollect.perf.abi cimport PERF_RECORD_SAMPLE, SampleRecord, perf_event_header
from opcollect.perf.ring cimport Sharing, Watched, load_acquire, load_acquire32
from opcollect.support cimport MILLISECOND, NEVER, SECOND, reserve

cdef extern from "<unistd.h>" nogil:
    long sysconf(int)
    enum: _SC_CLK_TCK

cdef enum:
    # Many turns of the rotation, which takes one at each tick.
    WINDOW = 64 * MILLISECOND
    LONGEST_WINDOW = 500 * MILLISECOND
    # Beyond this factor the event is starved, and its few samples stand for nothing else.
    MAX_SCALE = 16
    # The clocks of two events differ a little, so less than this part of a window is nothing.
    NOISE_PARTS = 100
    PAGE_TRIES = 4

cdef double DECAY = 0.875
# The kernel's figures for threads and CPUs move in ticks, so a smaller shortfall proves nothing.
cdef double NEARLY_ALL = 0.875


cdef bint read_page(const Cursor *ring, uint64_t *running, uint64_t *off) noexcept nogil:
    """Read the times that the kernel leaves at each overflow and rotation. It interrupts no CPU."""
    cdef uint32_t sequence
    cdef uint64_t enabled
    for _ in range(PAGE_TRIES):
        sequence = load_acquire32(&ring.page.lock)
        enabled = load_acquire(&ring.page.time_enabled)
        running[0] = load_acquire(&ring.page.time_running)
        if sequence % 2 == 0 and load_acquire32(&ring.page.lock) == sequence:
            off[0] = enabled - min(running[0], enabled)
            return True
    return False


cdef bint read_descriptors(const Sharing *sharing, uint64_t *running, uint64_t *off) noexcept nogil:
    """Read the times of an event that follows tasks, whose page leaves the children out.

    Its own enabled time includes that on other CPUs. The clock is read first, so that a delay
    between the two cannot look like time off the counter.
    """
    cdef uint64_t[4] clock, own  # the count, enabled, running and perhaps lost
    if read(sharing.clock, clock, sizeof(clock)) < 24:
        return False
    if read(sharing.descriptor, own, sizeof(own)) < 24:
        return False
    running[0], off[0] = own[2], clock[2] - min(own[2], clock[2])
    return True


cdef ssize_t read_file(const char *path, char *text, size_t size) noexcept nogil:
    cdef int descriptor = open(path, O_RDONLY | O_CLOEXEC)
    if descriptor < 0:
        text[0] = 0
        return -1
    cdef ssize_t length = read(descriptor, text, size - 1)
    close(descriptor)
    text[max(length, 0)] = 0
    return length


cdef uint64_t idle_ns(Multiplexing *state, uint32_t cpu) noexcept nogil:
    """Return how long a CPU has been idle since the boot, or NEVER if that is not known."""
    cdef char[24] label
    cdef unsigned long long idle, waiting
    cdef size_t needed = 4096
    while not state.has_cpu_times:
        if not reserve(&state.cpu_times, &state.capacity, needed, 1):
            return NEVER
        needed = state.capacity + 1
        if read_file("/proc/stat", state.cpu_times, state.capacity) < <ssize_t>state.capacity - 1:
            state.has_cpu_times = True
    snprintf(label, sizeof(label), "\ncpu%u ", cpu)
    cdef const char *line = strstr(state.cpu_times, label)
    if line == NULL or sscanf(line, "%*s %*u %*u %*u %llu %llu", &idle, &waiting) != 2:
        return NEVER
    return (idle + waiting) * (SECOND // sysconf(_SC_CLK_TCK))


cdef uint64_t runtime_ns(uint32_t pid, uint32_t tid) noexcept nogil:
    """Return a thread's CPU time, or 0 if it has gone."""
    cdef char[96] path, text
    cdef unsigned long long runtime
    snprintf(path, sizeof(path), "/proc/%u/task/%u/schedstat", pid, tid)
    if read_file(path, text, sizeof(text)) <= 0 or sscanf(text, "%llu", &runtime) != 1:
        return 0
    return runtime


cdef void survey(Cursor *ring) noexcept nogil:
    """Count the new samples, and those of the watched thread among them."""
    cdef Sharing *sharing = &ring.sharing
    cdef uint64_t at = max(ring.tail, sharing.surveyed_until), mask = ring.size - 1
    cdef const perf_event_header *record
    cdef const uint32_t *task
    while at < ring.head and ring.head - at <= ring.size:
        record = <const perf_event_header *>(ring.data + (at & mask))
        if record.size < 8 or record.size & 7:
            break
        if record.type == PERF_RECORD_SAMPLE and record.size >= sizeof(SampleRecord):
            task = <const uint32_t *>(ring.data + (at + 16 & mask))
            if task[0]:
                sharing.last_pid, sharing.last_tid = task[0], task[1]
                sharing.samples += 1
                sharing.watched_samples += task[1] == sharing.watched.tid
        at += record.size
    sharing.surveyed_until = ring.head


cdef uint64_t busy_time(Multiplexing *state, Cursor *ring, uint64_t enabled) noexcept nogil:
    """Return the part of a window in which tasks ran, or NEVER if that is not known."""
    if not ring.sharing.is_of_whole_cpu:  # The others' time stands still while their tasks do.
        return enabled
    cdef uint64_t before = ring.sharing.idle_ns
    cdef uint64_t now = idle_ns(state, ring.cpu) if state.is_live else NEVER
    ring.sharing.idle_ns = now
    if before == NEVER or now == NEVER:
        return NEVER
    return enabled - min(now - min(before, now), enabled)


cdef double visible_share(Sharing *sharing, uint64_t busy) noexcept nogil:
    """Return the share of the busy time that went to tasks with samples, or -1 if unknown.

    One thread tells it: with half of the samples and a quarter of the time, it is one half.
    """
    cdef Watched *watched = &sharing.watched
    cdef uint64_t runtime = runtime_ns(watched.pid, watched.tid) if sharing.watched_samples else 0
    if runtime == 0 or runtime < watched.runtime_ns or busy == NEVER:
        runtime = runtime_ns(sharing.last_pid, sharing.last_tid) if sharing.samples else 0
        watched[0] = Watched(sharing.last_pid, sharing.last_tid if runtime else 0, runtime, 0, 0)
        return -1
    watched.ran = watched.ran * DECAY + (runtime - watched.runtime_ns)
    watched.due = watched.due * DECAY + <double>busy * sharing.watched_samples / sharing.samples
    watched.runtime_ns = runtime
    return 1 if watched.ran >= NEARLY_ALL * watched.due else watched.ran / watched.due


cdef void close_window(
    Multiplexing *state, Cursor *ring, uint64_t running, uint64_t off
) noexcept nogil:
    cdef Sharing *sharing = &ring.sharing
    cdef uint64_t enabled = running + off, busy = NEVER
    cdef double measured = <double>enabled / max(running, 1), visible = 1
    if off * NOISE_PARTS < enabled:
        sharing.scale = sharing.last_measured = 1
        sharing.watched.tid, sharing.idle_ns = 0, NEVER
    else:
        busy = busy_time(state, ring, enabled)
        if sharing.clock < 0:
            visible = visible_share(sharing, busy) if state.is_live else -1
        # With nothing to check it by, a factor is believed only as far as it has lasted.
        sharing.scale = min(measured, sharing.last_measured) if visible < 0 else measured * visible
        if not 1 < sharing.scale <= MAX_SCALE:
            sharing.scale = 1
        sharing.last_measured = measured if measured <= MAX_SCALE else 1
        state.off_counter_ns += enabled - min(<uint64_t>(sharing.scale * running), enabled)
        busy = busy if busy == NEVER else <uint64_t>(busy * sharing.scale / measured)
    # The samples of this window are still to be read, and their cycles go with this time.
    sharing.scaled_ns = busy if busy != NEVER and sharing.scale > 1 else 0
    sharing.samples = sharing.watched_samples = 0


cdef void update_scale(Multiplexing *state, Cursor *ring, bint is_final) noexcept nogil:
    """Set the ring's factor for the samples up to its noted head."""
    cdef Sharing *sharing = &ring.sharing
    cdef uint64_t running, off
    if sharing.clock < 0:
        if not read_page(ring, &running, &off):
            return
    elif not (is_final or ring.head != ring.tail) or not read_descriptors(sharing, &running, &off):
        return
    running -= min(sharing.running_ns, running)
    off -= min(sharing.off_ns, off)
    if off and sharing.clock < 0:
        survey(ring)
    # While the event is seldom on its counter, a window waits for samples that can stand for it.
    cdef bint waits = sharing.watched.tid and off > running and not (sharing.samples or is_final)
    if running + off >= (LONGEST_WINDOW if waits else WINDOW):
        if sharing.counts_cycles and sharing.scaled_ns:
            state.cycles += sharing.scaled_events
            state.cycles_ns += sharing.scaled_ns
        sharing.scaled_events = 0
        sharing.running_ns += running
        sharing.off_ns += off
        close_window(state, ring, running, off)
    elif running and not (sharing.running_ns or sharing.off_ns):  # The first is still open.
        sharing.scale = 1
        if running + off <= off * NOISE_PARTS and running + off <= running * MAX_SCALE:
            sharing.scale += <double>off / running
