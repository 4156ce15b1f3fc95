"""Applies process records from every CPU, and changes of uid, in the order of their times."""

from libc.errno cimport ENOBUFS, errno
from libc.stdlib cimport free
from libc.string cimport memchr, memcpy, memmove, strlen

from opcollect.drain.files cimport BPF
from opcollect.drain.process_table cimport owner_of
from opcollect.perf.abi cimport *
from opcollect.perf.ring cimport note_head, peek, release_tail, skip_to_head
from opcollect.support cimport NEVER, monotonic_ns, reserve

cdef extern from "<sys/socket.h>" nogil:
    ctypedef unsigned int socklen_t
    struct sockaddr:
        pass
    ssize_t recvfrom(int, void *, size_t, int, sockaddr *, socklen_t *)
    enum: MSG_DONTWAIT

cdef extern from "<linux/netlink.h>" nogil:
    struct nlmsghdr:
        pass
    struct sockaddr_nl:
        uint32_t nl_pid

cdef extern from "<linux/connector.h>" nogil:
    struct cn_msg:
        pass

cdef extern from "<linux/cn_proc.h>" nogil:
    struct proc_event:
        int what
        uint64_t timestamp_ns
        uint32_t tid "event_data.id.process_pid"
        uint32_t pid "event_data.id.process_tgid"
        uint32_t real_uid "event_data.id.r.ruid"
        uint32_t effective_uid "event_data.id.e.euid"
    enum: PROC_EVENT_UID

cdef enum:
    # A mapping record with the longest path, after the LOST record that may precede it.
    LONGEST_RECORD = 4096 + 256
    MAX_CGROUP_BYTES = 1 << 20


cdef const char *name_after(const perf_event_header *record, size_t fixed_size) noexcept nogil:
    """Return the name that follows a record's fixed part, or NULL if it holds none."""
    cdef const char *name = <const char *>record + fixed_size
    if record.size <= fixed_size + sizeof(Trailer):
        return NULL
    return name if memchr(name, 0, record.size - fixed_size - sizeof(Trailer)) != NULL else NULL


cdef class Sideband:
    def __cinit__(self, Lock lock, ProcessTable processes, KernelSpace kernel):
        self.lock, self.processes, self.kernel = lock, processes, kernel
        self.moves = Moves(lock, processes)
        self.mmaps = Mmaps(lock, processes.files, processes)
        self.connector = -1
        self.loss_since = NEVER

    def __dealloc__(self):
        free(self.changes)
        free(self.cgroups)

    cdef void merge(
        self, Cursor **rings, size_t count, uint64_t cutoff, bint is_live
    ) noexcept nogil:
        """Apply every record up to `cutoff`, a time that passed before this call.

        A later record is left, because one that caused it may not be visible on its CPU yet.
        """
        cdef size_t index, changes_done = 0
        cdef Cursor *ring
        cdef Cursor *earliest
        cdef Cursor *busy = NULL
        cdef const perf_event_header *record
        self.read_connector(cutoff)
        for index in range(count):
            ring = rings[index]
            note_head(ring)
            self.find_next_time(ring, cutoff)
            if ring.next_time != NEVER:
                ring.next_busy, busy = busy, ring
        while True:
            earliest, ring = NULL, busy
            while ring != NULL:
                # The list runs backwards, so of equal times this takes the first CPU's.
                if ring.next_time != NEVER and (
                    earliest == NULL or ring.next_time <= earliest.next_time
                ):
                    earliest = ring
                ring = ring.next_busy
            if earliest == NULL:
                break
            changes_done = self.apply_changes(changes_done, earliest.next_time)
            record = peek(earliest, self.scratch)
            self.apply(earliest, record)
            self.applied += 1
            earliest.last_time = earliest.next_time
            earliest.tail += record.size
            self.find_next_time(earliest, cutoff)
        changes_done = self.apply_changes(changes_done, cutoff)
        if changes_done:
            self.change_count -= changes_done
            memmove(
                self.changes, self.changes + changes_done, self.change_count * sizeof(OwnerChange)
            )

        for index in range(count):
            ring = rings[index]
            # The kernel reports a loss only with the next record that fits, which may be much
            # later. It can only have lost one if the ring was as good as full.
            if release_tail(ring, LONGEST_RECORD):
                self.note_loss(ring.last_time, monotonic_ns() if is_live else cutoff)
                ring.loss_foreseen = True
        if self.loss_since != NEVER:
            self.processes.mark_stale(self.loss_since, self.loss_until)
            self.loss_since = NEVER
        self.merged_until = cutoff

    cdef void find_next_time(self, Cursor *ring, uint64_t cutoff) noexcept nogil:
        cdef const perf_event_header *record
        cdef uint64_t time
        ring.next_time = NEVER
        if ring.tail == ring.head:
            return
        record = peek(ring, self.scratch)
        if record == NULL or record.size < sizeof(perf_event_header) + sizeof(Trailer):
            skip_to_head(ring)
            self.lost_records += 1
            self.note_loss(ring.last_time, cutoff)
            return
        time = (<const Trailer *>(<const char *>record + record.size - sizeof(Trailer))).time
        if record.type == PERF_RECORD_SAMPLE and record.size >= sizeof(SampleRecord):
            time = (<const SampleRecord *>record).time
        if time <= cutoff:
            ring.next_time = time

    cdef void apply(self, Cursor *ring, const perf_event_header *record) noexcept nogil:
        cdef uint64_t time = ring.next_time
        cdef const MmapRecord *mmap = <const MmapRecord *>record
        cdef const TaskRecord *task = <const TaskRecord *>record
        cdef const KsymbolRecord *ksymbol = <const KsymbolRecord *>record
        cdef const CommRecord *comm = <const CommRecord *>record
        cdef bint is_exec, tracks_threads = self.processes.threads.buckets != NULL
        cdef const char *name
        if record.type == PERF_RECORD_MMAP2:
            # Build IDs are never asked for, so the bit that announces one is another listener's.
            name = name_after(record, sizeof(MmapRecord))
            self.mapped_at = time
            if name != NULL:
                self.processes.map(
                    mmap.pid, time, mmap.start, mmap.start + mmap.length, mmap.file_offset,
                    name, <uint64_t>mmap.major << 32 | mmap.minor, mmap.inode,
                )
                self.mmaps.note(mmap.pid, mmap.start, mmap.generation, time)
        elif record.type == PERF_RECORD_COMM:
            is_exec = record.misc & PERF_RECORD_MISC_COMM_EXEC != 0
            if is_exec:
                self.processes.execute(comm.pid, time)
            if tracks_threads:
                name = name_after(record, sizeof(CommRecord))
                self.processes.name_thread(comm.pid, comm.tid, name, time, is_exec)
        elif record.type == PERF_RECORD_FORK and record.size >= sizeof(TaskRecord):
            if task.pid != task.parent_pid:
                self.processes.fork(task.pid, task.parent_pid, time)
            if tracks_threads:
                self.processes.fork_thread(
                    task.pid, task.tid, task.parent_pid, task.parent_tid, time
                )
        elif record.type == PERF_RECORD_EXIT and record.size >= sizeof(TaskRecord):
            if task.pid == task.tid:
                self.processes.exit(task.pid, time)
            if tracks_threads:
                self.processes.exit_thread(task.pid, task.tid, time)
        elif record.type == PERF_RECORD_SAMPLE:
            if self.moves.is_on and not self.moves.apply(record, time):
                self.lost_records += 1
                self.note_loss(time, time)
        elif record.type == PERF_RECORD_LOST:
            self.lost_records += (<const LostRecord *>record).lost
            if not ring.loss_foreseen:
                self.note_loss(ring.last_time, time)
            ring.loss_foreseen = False
        elif record.type == RECORD_KSYMBOL:
            name = name_after(record, sizeof(KsymbolRecord))
            if name != NULL:
                self.kernel.put(
                    BPF, NULL if ksymbol.flags & KSYMBOL_UNREGISTER else name, ksymbol.length,
                    time, ksymbol.start, ksymbol.start + ksymbol.length,
                )
        elif record.type == RECORD_CGROUP:
            name = name_after(record, sizeof(CgroupRecord))
            if name != NULL:
                self.note_cgroup((<const CgroupRecord *>record).id, name)

    cdef void note_loss(self, uint64_t since, uint64_t until) noexcept nogil:
        self.loss_since = min(self.loss_since, since)
        self.loss_until = max(self.loss_until, until)

    cdef void read_connector(self, uint64_t cutoff) noexcept nogil:
        cdef char[256] message
        cdef size_t header_size = sizeof(nlmsghdr) + sizeof(cn_msg)
        cdef proc_event event
        cdef sockaddr_nl sender
        cdef socklen_t sender_size = sizeof(sender)
        cdef ssize_t size
        while self.connector >= 0:
            size = recvfrom(
                self.connector, message, sizeof(message), MSG_DONTWAIT,
                <sockaddr *>&sender, &sender_size,
            )
            if size < 0:
                if errno != ENOBUFS:
                    return
                self.lost_records += 1
                self.note_loss(self.merged_until, monotonic_ns())
            elif sender.nl_pid == 0 and <size_t>size >= header_size + sizeof(event):
                memcpy(&event, message + header_size, sizeof(event))  # It is not aligned.
                if event.what == PROC_EVENT_UID and event.tid == event.pid:
                    if not self.queue_change(OwnerChange(
                        event.timestamp_ns, event.pid, owner_of(event.real_uid, event.effective_uid)
                    )):
                        self.note_loss(event.timestamp_ns, cutoff)

    cdef bint queue_change(self, OwnerChange change) noexcept nogil:
        cdef size_t index = self.change_count
        if not reserve(&self.changes, &self.change_capacity, index + 1, sizeof(OwnerChange)):
            return False
        while index and self.changes[index - 1].time > change.time:
            self.changes[index] = self.changes[index - 1]
            index -= 1
        self.changes[index] = change
        self.change_count += 1
        return True

    cdef size_t apply_changes(self, size_t done, uint64_t until) noexcept nogil:
        while done < self.change_count and self.changes[done].time <= until:
            self.processes.change_owner(
                self.changes[done].pid, self.changes[done].owner, self.changes[done].time
            )
            done += 1
        return done

    cdef void note_cgroup(self, uint64_t id, const char *path) noexcept nogil:
        """Remember a new cgroup's path, since it may be removed before anyone looks."""
        cdef size_t length = strlen(path) + 1, needed = self.cgroups_size + 8 + length
        if needed <= MAX_CGROUP_BYTES and reserve(&self.cgroups, &self.cgroups_capacity, needed, 1):
            memcpy(self.cgroups + self.cgroups_size, &id, 8)
            memcpy(self.cgroups + self.cgroups_size + 8, path, length)
            self.cgroups_size = needed

    def take_new_cgroups(self):
        cdef size_t position = 0
        cdef uint64_t id
        paths = {}
        with self.lock:
            while position < self.cgroups_size:
                memcpy(&id, self.cgroups + position, 8)
                paths[id] = <bytes>(self.cgroups + position + 8)
                position += 8 + len(paths[id]) + 1
            self.cgroups_size = 0
        return paths

    def replay_owner_change(self, time, pid, real_uid, effective_uid):
        with self.lock:
            if not self.queue_change(OwnerChange(time, pid, owner_of(real_uid, effective_uid))):
                raise MemoryError
