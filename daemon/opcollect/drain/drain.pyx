"""Puts the parts together: one pass over the rings, and the thread that repeats it."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free
from posix.time cimport CLOCK_REALTIME, clock_gettime, timespec

from opcollect.drain.address_space cimport forget_past
from opcollect.drain.capture cimport capture, close_captured
from opcollect.drain.count_table cimport CountTable
from opcollect.drain.files cimport Files
from opcollect.drain.kernel cimport KernelSpace
from opcollect.drain.mmaps cimport CAPTURING_THREADS, Mmap
from opcollect.drain.multiplexing cimport Multiplexing, update_scale
from opcollect.drain.processes cimport Processes
from opcollect.drain.samples cimport Samples
from opcollect.drain.sideband cimport Sideband
from opcollect.drain.unresolved cimport UnresolvedMappings
from opcollect.drain.unwinder cimport Unwinder
from opcollect.perf.ring cimport Cursor, Ring, full_quarters, note_head
from opcollect.support cimport MILLISECOND, NEVER, SECOND, Lock, monotonic_ns

import os
import select

from opcollect.drain.corrections import Corrections
from opcollect.drain.latency import set_low_latency
from opcollect.drain.python_settings import PythonSettings

cdef extern from "<sys/epoll.h>" nogil:
    struct epoll_event:
        pass
    int epoll_wait(int, epoll_event *, int, int)

cdef extern from "<sys/eventfd.h>" nogil:
    int eventfd_read(int, uint64_t *)
    int eventfd_write(int, uint64_t)

cdef extern from "<poll.h>" nogil:
    struct pollfd:
        int fd
        short events
        short revents
    int poll(pollfd *, unsigned long, int)
    enum: POLLIN

cpdef enum Wakeup:
    UNRESOLVED = 1
    PROCESSES = 2
    FILTER = 4
    KERNEL = 8
    CROWDED = 16
    RESUME = 32
    PROCESS_STARTS = 64
    SWEEP = 128
    MMAPS = 256
    DEFINITIONS = 512

cdef enum:
    # Process records wake a watcher. While they keep coming, it reads them this often instead,
    # and twice as often for a second after a new program.
    RECORDS_INTERVAL_MS = 2
    # After `hurry`, the interval starts from this and doubles.
    HURRIED_INTERVAL_MS = 4
    PASS_INTERVAL_MS = 100
    # The idle back-off. A pass starts with cold caches, which on a steady load is most of its cost.
    IDLE_INTERVAL_MS = 250
    IDLE_AFTER = 2 * SECOND
    # With no process records at all for that long. The next one ends the wait.
    RESTING_INTERVAL_MS = 1000
    # Counters are attached within 50 ms of an exec.
    COUNTING_INTERVAL_MS = 20
    MAX_HOLD_MS = 30
    # How long a sample may wait for its program, rank or script, unless its ring fills first.
    MAX_DEFERRAL = 150 * MILLISECOND
    # A count table of this size is collected early, with room left for the samples of the meantime.
    CROWDED_ROWS = 15 << 15
    CROWDED_NODES = 1 << 17
    CROWDED_CONTEXTS = 1 << 15
    # Paths of cgroups otherwise wait for the next flush.
    EARLY_LOG_BYTES = 1 << 16
    EARLY_DEFINITION_BYTES = 1 << 19

WATCHERS = CAPTURING_THREADS + 1


@cython.final
cdef class Drain:
    cdef Lock lock
    cdef readonly Files files
    cdef readonly Processes processes
    cdef readonly KernelSpace kernel
    cdef readonly UnresolvedMappings unresolved
    cdef readonly Sideband sideband
    cdef readonly Samples samples
    cdef readonly Unwinder unwinder
    cdef readonly object corrections
    cdef readonly object python
    cdef Multiplexing multiplexing
    cdef CountTable sealed
    cdef size_t usual_rows
    cdef bint is_live
    cdef list rings
    cdef Cursor **cursors  # process rings, then sample rings
    cdef size_t process_count
    cdef size_t ring_count
    cdef uint64_t expired_at
    cdef uint64_t woken_at
    cdef uint64_t hurried_at
    cdef uint64_t records_seen
    cdef uint64_t records_seen_at
    cdef bint is_resting
    cdef readonly uint64_t passes
    cdef readonly uint64_t counted_until
    cdef int wakeups
    cdef object poller
    cdef object records_poller
    cdef Lock watching  # held by the one watcher that waits for process records
    cdef int programs_signal
    cdef int python_signal
    cdef int resume_signal
    cdef int wake_signal

    def __cinit__(self, *, bint is_live=False):
        self.python_signal = self.resume_signal = self.wake_signal = self.programs_signal = -1
        self.lock, self.is_live, self.rings = Lock(), is_live, []
        self.multiplexing.is_live = is_live
        self.files = Files(self.lock)
        self.processes = Processes(self.lock, self.files, is_live)
        self.kernel = KernelSpace(self.lock, self.files)
        self.unresolved = UnresolvedMappings(self.lock, self.files, self.processes, self.kernel)
        self.sideband = Sideband(self.lock, self.processes, self.kernel)
        self.unwinder = Unwinder(
            self.lock, self.files, self.processes, self.kernel, self.unresolved
        )
        self.samples = Samples(
            self.lock, self.files, self.processes, self.kernel, self.unresolved, self.unwinder
        )
        self.corrections = Corrections(self.lock, self.files, self.processes, self.unresolved)
        self.python = PythonSettings(self.lock, self.files, self.processes)
        if is_live:
            self.poller = select.epoll()
            self.python_signal = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            self.resume_signal = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            self.wake_signal = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            self.watch(self.wake_signal)
            self.records_poller, self.watching = select.epoll(), Lock()
            self.programs_signal = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            self.watch(self.programs_signal, has_process_records=True)

    def __dealloc__(self):
        free(self.cursors)
        free(self.multiplexing.cpu_times)

    def set_rings(self, process_rings, sample_rings):
        cdef list rings = [<Ring?>ring for ring in (*process_rings, *sample_rings)]
        cdef Cursor **cursors = <Cursor **>calloc(len(rings) + 1, sizeof(Cursor *))
        if cursors == NULL:
            raise MemoryError
        for index, ring in enumerate(rings):
            cursors[index] = &(<Ring>ring).cursor
        with self.lock:
            free(self.cursors)
            self.cursors, self.ring_count = cursors, len(rings)
            self.process_count = len(process_rings)
            self.sideband.mmaps.is_on = self.is_live and len(sample_rings) > 0
            rings, self.rings = self.rings, rings  # Unmapping is slow, so leave it until after.
        self.wake()

    cdef void wake(self) noexcept:
        """Return to the short drain interval. Users often run a program right after `start`."""
        if self.is_live:
            with self.lock:
                self.woken_at = monotonic_ns()
            eventfd_write(self.wake_signal, 1)

    def hurry(self):
        cdef uint64_t now = monotonic_ns()
        with self.lock:
            # A stream of new programs must not keep the drain from ever waiting long.
            if not self.is_live or now < self.hurried_at + PASS_INTERVAL_MS // 4 * MILLISECOND:
                return
            self.hurried_at = now
        eventfd_write(self.wake_signal, 1)

    def watch(self, descriptor, *, has_process_records=False):
        poller = self.records_poller if has_process_records else self.poller
        # Edge-triggered, or the event of a task that has exited would report HUP for ever.
        poller.register(descriptor, select.EPOLLIN | select.EPOLLET)

    cdef uint64_t merge(self, uint64_t now) noexcept nogil:
        """Note how far the samples go, then apply the process records that can concern them."""
        cdef size_t index
        cdef timespec utc
        for index in range(self.process_count, self.ring_count):
            note_head(self.cursors[index])
        if self.is_live:
            now = monotonic_ns()
            clock_gettime(CLOCK_REALTIME, &utc)
            self.samples.utc_offset = <int64_t>utc.tv_sec * SECOND + utc.tv_nsec - <int64_t>now
        self.sideband.merge(self.cursors, self.process_count, now, self.is_live)
        return now

    cdef void consume(self, uint64_t now, bint is_final) noexcept nogil:
        cdef Cursor *ring
        cdef uint64_t accepted
        cdef uint64_t defer_after = NEVER if is_final else now - min(now, <uint64_t>MAX_DEFERRAL)
        self.counted_until = max(self.counted_until, min(now, defer_after))
        self.unwinder.tables.clock += 1
        if self.unwinder.retried_at != self.unresolved.answers:
            self.unwinder.retried_at = self.unresolved.answers
            self.unwinder.retry(NULL, False)
        self.multiplexing.has_cpu_times = False
        for ring in self.cursors[self.process_count:self.ring_count]:
            if ring.sharing.is_possible:
                update_scale(&self.multiplexing, ring, is_final)
            accepted = self.samples.counters.accepted
            self.samples.defer_after = defer_after
            self.samples.consume(ring)
            if full_quarters(ring) >= 3:  # Any more waiting would cost the samples to come.
                self.samples.defer_after = NEVER
                self.samples.consume(ring)
            if ring.sharing.scale != 1:
                self.multiplexing.samples += self.samples.counters.accepted - accepted
        if now > self.expired_at + SECOND:
            self.expired_at = now
            self.processes.expire(now - SECOND)
            forget_past(self.kernel.space, self.files, now - SECOND)
            self.samples.by_app.make_room(self.processes, now)
            self.samples.by_process.make_room(self.processes, now)
            if self.processes.starts.is_on:
                self.announce(SWEEP)
        self.processes.starts.apply_filter()
        if self.processes.starts.count:
            self.announce(PROCESS_STARTS)

    cdef void announce(self, int wakeups) noexcept nogil:
        if self.unresolved.first_unseen < self.unresolved.first + self.unresolved.count:
            wakeups |= UNRESOLVED
        if (
            self.processes.wanted_count
            or self.sideband.cgroups_size + self.sideband.moves.size > EARLY_LOG_BYTES
        ):
            wakeups |= PROCESSES
        if self.samples.definitions.size > EARLY_DEFINITION_BYTES:
            wakeups |= DEFINITIONS
        if self.files.met_unlisted:
            wakeups |= FILTER
        if self.samples.wants_kernel:
            wakeups |= KERNEL
        if (
            self.samples.count_table.counts.used > CROWDED_ROWS
            or self.samples.count_table.tree.count > CROWDED_NODES
            or self.samples.count_table.context_count > CROWDED_CONTEXTS
        ):
            wakeups |= CROWDED
        self.files.met_unlisted = self.samples.wants_kernel = False
        self.announce_urgent(wakeups)

    cdef void announce_urgent(self, int wakeups) noexcept nogil:
        """Add what must be read before a process ends, and so cannot wait for the next pass."""
        if self.is_resting and self.records_seen != self.sideband.applied:
            self.is_resting = False
            eventfd_write(self.wake_signal, 1)
        if self.sideband.mmaps.count:
            wakeups |= MMAPS
        if self.processes.has_urgent_wants:
            wakeups |= PROCESSES
        self.processes.has_urgent_wants = False
        if self.sideband.mmaps.program_count:
            eventfd_write(self.programs_signal, 1)
        self.wakeups |= wakeups
        if wakeups and self.is_live:
            eventfd_write(self.python_signal, 1)

    cdef bint has_backlog(self) noexcept nogil:
        """Whether a sample ring is a quarter full. The kernel wakes the drain only at each half."""
        cdef Cursor *ring
        for ring in self.cursors[self.process_count:self.ring_count]:
            if full_quarters(ring):
                return True
        return False

    cdef bint should_hold(self) noexcept nogil:
        """Whether Python may change how these samples count, and the rings have room to wait."""
        return (self.files.met_unlisted or self.processes.wanted_count) and not self.has_backlog()

    cdef int interval_ms(self, uint64_t now) noexcept nogil:
        cdef uint64_t interval = PASS_INTERVAL_MS
        self.is_resting = False
        if self.records_seen != self.sideband.applied:
            self.records_seen, self.records_seen_at = self.sideband.applied, now
        if self.has_backlog():  # It is behind a deferred sample.
            return HURRIED_INTERVAL_MS
        if self.processes.starts.is_on:
            interval = COUNTING_INTERVAL_MS
        elif now > max(self.sideband.mapped_at, self.woken_at) + IDLE_AFTER:
            self.is_resting = now > self.records_seen_at + IDLE_AFTER
            interval = RESTING_INTERVAL_MS if self.is_resting else IDLE_INTERVAL_MS
        # Up to a multiple on the wall clock, so that all nodes pause a parallel job together.
        interval -= (now + self.samples.utc_offset) // MILLISECOND % interval
        return min(interval, HURRIED_INTERVAL_MS + (now - min(self.hurried_at, now)) // MILLISECOND)

    def run(self):
        cdef int poller = self.poller.fileno()
        cdef epoll_event[64] ready
        cdef pollfd resume = pollfd(self.resume_signal, POLLIN, 0)
        cdef uint64_t now, ignored
        cdef int interval = PASS_INTERVAL_MS
        with nogil:
            while True:
                epoll_wait(poller, ready, 64, interval)
                self.lock.acquire()
                now = self.merge(0)
                if self.should_hold():
                    eventfd_read(self.resume_signal, &ignored)
                    self.announce(RESUME | (PROCESS_STARTS if self.processes.starts.is_on else 0))
                    self.lock.release()
                    poll(&resume, 1, MAX_HOLD_MS)
                    self.lock.acquire()
                    now = self.merge(0)
                self.consume(now, False)
                self.announce(0)
                self.passes += 1
                interval = self.interval_ms(now)
                self.lock.release()

    cdef void await_program(self, int poller, Mmap *program) noexcept nogil:
        """Apply process records as they come, until a program is to be captured."""
        cdef epoll_event[64] ready
        cdef uint64_t applied
        cdef bint is_busy = True, is_found = False
        cdef int interval = RECORDS_INTERVAL_MS // 2
        while not is_found:
            if is_busy:  # The kernel need not wake a thread that is not waiting in epoll.
                poll(NULL, 0, interval)
            epoll_wait(poller, ready, 64, 0 if is_busy else -1)
            self.lock.acquire()
            applied = self.sideband.applied
            self.sideband.merge(self.cursors, self.process_count, monotonic_ns(), True)
            is_busy = self.sideband.applied != applied
            if self.sideband.merged_until > self.hurried_at + SECOND:
                interval = RECORDS_INTERVAL_MS
            is_found = self.sideband.mmaps.begin_capture(program)
            if not is_found:  # Or Python would take the CPU from the capture.
                self.announce_urgent(0)
            self.lock.release()

    cdef bint capture_program(self, Mmap *program) noexcept nogil:
        """Capture a program, and replace it with the next that waits. Return whether one does."""
        cdef bint is_captured = capture(program.pid, program.file.inode, &program.captured)
        self.lock.acquire()
        self.sideband.merge(self.cursors, self.process_count, monotonic_ns(), True)
        if is_captured and not self.processes.has_mapping(
            program.pid, program.runtime_address, program.time
        ):
            self.lock.release()  # It has run something else since, and a close can hang.
            close_captured(&program.captured)
            self.lock.acquire()
            is_captured = False
        self.sideband.mmaps.end_capture(program, is_captured)
        cdef bint has_next = self.sideband.mmaps.begin_capture(program)
        self.announce_urgent(0)
        self.lock.release()
        return has_next

    def watch_processes(self):
        cdef int poller = self.records_poller.fileno()
        cdef Mmap program
        set_low_latency(True)
        with self.lock:
            self.sideband.mmaps.captures = True
        with nogil:
            while True:
                self.watching.acquire()
                self.await_program(poller, &program)
                self.watching.release()
                while self.capture_program(&program):
                    pass

    def resume(self):
        eventfd_write(self.resume_signal, 1)

    def fileno(self):
        return self.python_signal

    def take_wakeups(self):
        cdef uint64_t ignored
        with self.lock:
            eventfd_read(self.python_signal, &ignored)
            wakeups, self.wakeups = self.wakeups, 0
        return wakeups

    def track(self, uint64_t now=0):
        with self.lock:
            with nogil:
                self.merge(now)
                if self.is_live:
                    self.announce_urgent(0)

    def drain(self, uint64_t now=0, *, bint is_final=True):
        with self.lock:
            with nogil:
                self.consume(self.merge(now), is_final)
                self.announce(0)

    def adopt(self, snapshot):
        self.track(snapshot.ended_ns)
        self.processes.adopt(snapshot)

    def announce_programs(self, bint is_on):
        with self.lock:
            self.processes.starts.is_on = is_on
            self.processes.announce_all()
        self.wake()

    def count_lost(self, uint64_t samples, *, bint was_full):
        with self.lock:
            if was_full:
                self.samples.counters.lost += samples
            else:
                self.samples.counters.lost_without_overflow += samples

    def counters(self):
        with self.lock:
            return self.counters_now()

    cdef dict counters_now(self):
        cdef dict counters = self.samples.counters
        counters["lost_process_records"] = self.sideband.lost_records
        counters["multiplexed"] = self.multiplexing.samples
        counters["off_counter_ms"] = self.multiplexing.off_counter_ns // MILLISECOND
        return counters

    def seal(self):
        if self.sealed is not None:
            raise RuntimeError("the last sealed count table was not collected")
        self.usual_rows = max(self.samples.count_table.counts.used, self.usual_rows * 3 // 4)
        cdef CountTable fresh = CountTable(self.files, self.usual_rows)
        with self.lock:
            self.sealed, self.samples.count_table = self.samples.count_table, fresh
            self.unresolved.seal()
            return self.counters_now() | {
                "multiplexed_cycles": self.multiplexing.cycles,
                "multiplexed_cycles_ns": self.multiplexing.cycles_ns,
            }

    def resume_stacks(self):
        cdef size_t waiting
        if self.sealed is None:
            raise RuntimeError("no count table is sealed")
        with self.lock:
            with nogil:
                waiting = self.unwinder.retry(&self.sealed.tree, False)
        return waiting

    def collect(self):
        cdef CountTable count_table = self.sealed
        cdef dict pending = {}
        if count_table is None:
            raise RuntimeError("no count table is sealed")
        self.sealed = None
        try:
            with self.lock:
                self.unwinder.retry(&count_table.tree, True)
                count_table.replace_unresolved(self.unresolved, pending)
                self.unresolved.discard_sealed()
            return count_table.series(pending)
        finally:
            with self.lock:
                count_table.release_apps()
