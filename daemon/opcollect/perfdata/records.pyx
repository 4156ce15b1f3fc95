"""Reads the kernel's records in whatever layout perf asked for, and gives samples the drain's."""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from opcollect.perf.abi cimport *
from opcollect.support cimport NEVER, mix
from opcollect.perfdata.queues cimport SampleQueue
from opcollect.unwind.rules cimport Machine, machine_of

cdef extern from *:
    int count_bits "__builtin_popcountll"(uint64_t)

# These are the file's, and so must not depend on the age of this machine's headers.
cdef enum:
    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    ADDR = 1 << 3
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    ID = 1 << 6
    CPU = 1 << 7
    PERIOD = 1 << 8
    STREAM_ID = 1 << 9
    RAW = 1 << 10
    BRANCH_STACK = 1 << 11
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13
    WEIGHT = 1 << 14
    DATA_SRC = 1 << 15
    IDENTIFIER = 1 << 16
    TRANSACTION = 1 << 17
    REGS_INTR = 1 << 18
    PHYS_ADDR = 1 << 19
    CGROUP = 1 << 21
    WEIGHT_STRUCT = 1 << 24

    READ_TIMES = 3
    READ_ID = 4
    READ_GROUP = 8
    READ_LOST = 16
    BRANCH_HW_INDEX = 1 << 17
    BRANCH_COUNTERS = 1 << 19

    FIRST_OF_PERFS_OWN = 64
    FINISHED_ROUND = 68
    # Mappings, losses, names, exits, throttles, forks, BPF symbols, cgroups and deferred chains.
    WANTED_KINDS = (
        1 << 1 | 1 << 2 | 1 << 3 | 1 << 4 | 1 << 5 | 1 << 7 | 1 << 10 | 1 << 13 | 1 << 17 | 1 << 19
        | 1 << 22
    )
    # Of those, the ones that say nothing of processes, so that their order does not matter.
    UNORDERED_KINDS = 1 << 2 | 1 << 5 | 1 << 13 | 1 << 22
    MAX_RECORD_WORDS = 65535 // 8
    MAX_CHAIN = 4096
    USUAL_MAX_CHAIN = 127
    # Nothing that is read of a record lies beyond a mapping's fields and the longest path.
    MAX_BODY_BYTES = 64 + 4096
    # However short a record is, it takes about this much work and memory.
    SIDEBAND_COST = 128

MIN_SIDEBAND_BYTES = SIDEBAND_COST
# `perf record --off-cpu` ends with each task's totals, as samples with times from here on.
cdef uint64_t OFF_CPU_TIME = 0xFFFFFFFF00000000

ctypedef struct Words:
    const uint64_t *at
    const uint64_t *end

ctypedef struct Sample:
    uint64_t runtime_address
    uint64_t task
    uint64_t time
    uint64_t period
    uint64_t cgroup
    uint32_t cpu
    const uint64_t *values
    uint64_t value_count
    const uint64_t *chain
    uint64_t chain_length
    uint64_t abi
    const uint64_t *registers
    const uint64_t *copy
    uint64_t copy_words
    uint64_t copied_bytes


def end_of_run(bytes data not None, size_t start):
    cdef const char *base = data
    cdef size_t size = len(data)
    cdef perf_event_header header
    while start + sizeof(header) <= size:
        memcpy(&header, base + start, sizeof(header))  # perf's own records are not aligned.
        if (
            (header.type >= FIRST_OF_PERFS_OWN and header.type != FINISHED_ROUND)
            or header.size == 0 or header.size % 8 or header.size > size - start
        ):
            break
        start += header.size
    return start


def sideband_bytes(bytes run not None):
    cdef const char *base = run
    cdef size_t at = 0, size = len(run), total = 0
    cdef perf_event_header header
    while at + sizeof(header) <= size:
        memcpy(&header, base + at, sizeof(header))
        if header.type < 32 and WANTED_KINDS >> header.type & 1:
            total += max(<size_t>header.size, <size_t>SIDEBAND_COST)
        at += max(<size_t>header.size, sizeof(header))
    return total


cdef inline const uint64_t *take(Words *words, uint64_t count, uint64_t each=1) except NULL:
    cdef const uint64_t *taken = words.at
    if count > MAX_RECORD_WORDS or count * each > <uint64_t>(words.end - words.at):
        raise ValueError("a sample is shorter than its event says")
    words.at += count * each
    return taken


@cython.final
cdef class Layout:
    cdef uint32_t number
    cdef uint64_t fields
    cdef uint64_t read_format
    cdef uint64_t branch_format
    cdef uint64_t user_registers
    cdef uint64_t interrupt_registers
    cdef uint64_t period
    cdef uint32_t max_chain
    cdef bint has_trailer
    cdef bint is_inherited
    cdef const Machine *machine
    cdef SampleQueue last_queue

    def __init__(self, number, attributes, architecture):
        self.number, self.fields = number, attributes.sample_type
        self.read_format, self.branch_format = attributes.read_format, attributes.branch_format
        self.user_registers = attributes.user_registers
        self.interrupt_registers = attributes.interrupt_registers
        self.period = attributes.period or 1
        self.has_trailer, self.is_inherited = attributes.has_trailer, attributes.is_inherited
        if self.fields & CALLCHAIN:
            self.max_chain = min(attributes.max_chain or USUAL_MAX_CHAIN, MAX_CHAIN)
            if architecture is not None and self.fields & REGS_USER and self.fields & STACK_USER:
                if not machine_of(architecture).sample_mask & ~self.user_registers:
                    self.machine = machine_of(architecture)

    cdef inline size_t value_words(self) noexcept:
        return 1 + count_bits(self.read_format & (READ_ID | READ_LOST))

    cdef inline int read_head(self, Words *words, Sample *sample) except -1:
        cdef uint64_t fields = self.fields
        if fields & (IP | TID) != IP | TID:
            raise ValueError("a sample has no address or no process")
        cdef const uint64_t *at = take(words, count_bits(
            fields & (IDENTIFIER | IP | TID | TIME | ADDR | ID | STREAM_ID | CPU | PERIOD)
        ))
        at += fields & IDENTIFIER != 0
        sample.runtime_address, sample.task = at[0], at[1]
        sample.time = at[2] if fields & TIME else 0
        at += 2 + (fields & TIME != 0) + (fields & ADDR != 0)
        at += (fields & ID != 0) + (fields & STREAM_ID != 0)
        sample.cpu = (<const uint32_t *>at)[0] if fields & CPU else 0
        sample.period = at[fields & CPU != 0] if fields & PERIOD else self.period
        return 0

    cdef int read_rest(self, Words *words, Sample *sample) except -1:
        cdef uint64_t fields = self.fields, count
        sample.value_count = sample.chain_length = sample.cgroup = 0
        sample.abi = sample.copy_words = 0
        if fields & READ:
            count = take(words, 1)[0] if self.read_format & READ_GROUP else 1
            if self.read_format & READ_GROUP:
                take(words, count_bits(self.read_format & READ_TIMES))
                sample.values = take(words, count, self.value_words())
            else:
                sample.values = take(
                    words, self.value_words() + count_bits(self.read_format & READ_TIMES)
                )
            sample.value_count = count if self.read_format & READ_ID else 0
        if fields & CALLCHAIN:
            count = take(words, 1)[0]
            sample.chain, sample.chain_length = take(words, count), min(count, MAX_CHAIN)
        if not fields & (REGS_USER | CGROUP):
            return 0
        if fields & RAW:
            count = (<const uint32_t *>take(words, 1))[0]
            take(words, (count + 3) // 8)  # Its first 4 bytes share a word with its size.
        if fields & BRANCH_STACK:
            count = take(words, 1)[0]
            take(words, self.branch_format & BRANCH_HW_INDEX != 0)
            take(words, count, 3 + (self.branch_format & BRANCH_COUNTERS != 0))
        if fields & REGS_USER:
            sample.abi = take(words, 1)[0]
            sample.registers = take(words, count_bits(self.user_registers) if sample.abi else 0)
        if fields & STACK_USER:
            sample.copy_words = take(words, 1)[0] // 8
            if sample.copy_words:
                sample.copy = take(words, sample.copy_words)
                sample.copied_bytes = min(take(words, 1)[0], 8 * sample.copy_words)
        if fields & CGROUP:
            take(words, count_bits(fields & (WEIGHT | WEIGHT_STRUCT | DATA_SRC | TRANSACTION)))
            if fields & REGS_INTR and take(words, 1)[0]:
                take(words, count_bits(self.interrupt_registers))
            take(words, fields & PHYS_ADDR != 0)
            sample.cgroup = take(words, 1)[0]
        return 0


cdef uint64_t *put_user_side(
    Layout layout, const Sample *sample, uint64_t *out, size_t room
) noexcept:
    """Write the registers that the unwinder knows, and as much stack as the kernel filled."""
    cdef const uint64_t *given = sample.registers
    cdef size_t bit, words
    out[0] = sample.abi
    out += 1
    if not sample.abi:
        return out
    for bit in range(64):
        if layout.machine.sample_mask >> bit & 1:
            out[0] = given[0]
            out += 1
        given += layout.user_registers >> bit & 1
    # A word that was not filled stays, since it tells the unwinder why the copy ends.
    words = sample.copy_words and min(sample.copy_words, sample.copied_bytes // 8 + 1)
    out[0] = 8 * min(words, room - layout.machine.register_count - 3)
    words = out[0] // 8
    if not words:
        return out + 1
    memcpy(out + 1, sample.copy, 8 * words)
    out[words + 1] = min(sample.copied_bytes, 8 * words)
    return out + words + 2


@cython.final
cdef class Decoder:
    cdef dict by_id
    cdef Layout first
    cdef bint has_several
    cdef Layout last_layout
    cdef uint64_t last_id
    cdef dict queues
    cdef bint separates_cpus
    cdef int64_t shift
    cdef uint64_t floor
    cdef dict readings
    cdef uint64_t clock
    cdef readonly uint64_t earliest
    cdef readonly uint64_t first_time
    cdef readonly uint64_t last_time
    cdef readonly uint64_t samples
    cdef readonly uint64_t strays
    cdef readonly uint64_t off_cpu_totals
    cdef readonly uint64_t digest
    cdef dict watched
    cdef readonly dict first_hits

    def __init__(self, events, architecture):
        layouts = [Layout(n, event.attributes, architecture) for n, event in enumerate(events)]
        self.first = self.last_layout = layouts[0]
        self.has_several = len(layouts) > 1
        self.by_id = {id: layout for event, layout in zip(events, layouts) for id in event.ids}
        self.by_id[0] = self.first  # What perf makes up has no ID.
        self.readings = {}
        self.first_time = NEVER

    def convert_into(self, dict queues not None, *, shift, floor, separates_cpus):
        self.queues, self.shift, self.floor = queues, shift, floor
        self.separates_cpus = separates_cpus

    def watch(self, dict ranges not None):
        self.watched, self.first_hits = ranges, {}

    def decode(self, bytes run not None):
        cdef const char *at = run
        cdef const char *end = at + len(run)
        cdef const perf_event_header *record
        cdef list others = []
        self.earliest = NEVER
        while at < end:
            record = <const perf_event_header *>at
            if end - at < 8 or record.size == 0 or record.size % 8 or record.size > end - at:
                raise ValueError("a record has an impossible length")
            if record.type == PERF_RECORD_SAMPLE:
                self.read_sample(record)
            elif record.type < 32 and WANTED_KINDS >> record.type & 1:
                others.append(self.read_other(record))
            at += record.size
        return others

    cdef inline Layout layout_with(self, uint64_t id):
        if id != self.last_id:
            self.last_id, self.last_layout = id, self.by_id.get(id)
        return self.last_layout

    cdef inline uint64_t note_time(self, uint64_t time) noexcept:
        """Note a record's time, and return it. Without times, the order of the file stands in."""
        self.clock = time or self.clock + 1
        self.earliest = min(self.earliest, self.clock)
        self.first_time = min(self.first_time, self.clock)
        self.last_time = max(self.last_time, self.clock)
        return self.clock

    cdef tuple read_other(self, const perf_event_header *record):
        cdef const uint64_t *body = <const uint64_t *>(record + 1)
        cdef size_t words = record.size // 8 - 1, trailer = 0
        cdef Layout layout = self.first
        cdef uint64_t time = 0
        if layout.has_trailer:
            if layout.fields & IDENTIFIER and words:
                layout = self.layout_with(body[words - 1]) or layout
            trailer = count_bits(layout.fields & (TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER))
        if trailer > words:
            raise ValueError("a record is shorter than its event says")
        cdef bint is_timed = trailer and layout.fields & TIME
        if is_timed:
            time = body[words - trailer + (layout.fields & TID != 0)]
            time = 0 if time == NEVER else time
        if not UNORDERED_KINDS >> record.type & 1:
            if is_timed and not time:
                self.earliest = 0
            else:
                time = self.note_time(time)
        cdef size_t size = min(8 * (words - trailer), <size_t>MAX_BODY_BYTES)
        return time, record.type, record.misc, (<const char *>body)[:size]

    cdef int note_hit(self, const Sample *sample) except -1:
        pid = <uint32_t>sample.task
        bounds = self.watched.get(pid)
        if bounds is not None and bounds[0] <= sample.runtime_address < bounds[1]:
            self.first_hits[pid] = min(self.first_hits.get(pid, sample.time), sample.time)
        return 0

    cdef inline int read_sample(self, const perf_event_header *record) except -1:
        cdef const uint64_t *body = <const uint64_t *>(record + 1)
        cdef Words words = Words(body, body + record.size // 8 - 1)
        cdef Words copy = words
        cdef Layout layout = self.first
        cdef Sample sample
        if self.has_several:
            # Without IDENTIFIER, perf sees to it that every event has its ID in the same place.
            if not layout.fields & IDENTIFIER:
                take(&copy, count_bits(layout.fields & (IP | TID | TIME | ADDR)))
            layout = self.layout_with(take(&copy, 1)[0])
            if layout is None:
                self.strays += 1
                return 0
        layout.read_head(&words, &sample)
        if sample.time >= OFF_CPU_TIME:
            self.off_cpu_totals += 1
            return 0
        sample.time = self.note_time(sample.time)
        self.samples += 1
        if self.queues is None:
            if self.watched is not None:
                self.note_hit(&sample)
            # A sum, so that the same samples in another order or wrapping are known again.
            self.digest += mix(mix(mix(1, sample.time), sample.runtime_address), sample.task)
            return 0
        layout.read_rest(&words, &sample)
        if sample.value_count:
            return self.put_readings(layout, record.misc, &sample)
        return self.put(layout, layout, record.misc, &sample)

    cdef int put_readings(self, Layout layout, int misc, Sample *sample) except -1:
        """Queue a leader's sample for each member of its group, weighed by its count since."""
        cdef const uint64_t *value
        cdef size_t index, id_at = 1
        cdef uint64_t before
        cdef Layout member
        if not layout.read_format & READ_GROUP:
            id_at += count_bits(layout.read_format & READ_TIMES)
        for index in range(sample.value_count):
            value = sample.values + index * layout.value_words()
            member = self.by_id.get(value[id_at])
            counter = value[id_at], sample.task if layout.is_inherited else 0
            before = self.readings.get(counter, 0)
            self.readings[counter] = value[0]
            if member is not None and value[0] != before:
                # A count that has fallen is that of a new thread with an old number.
                sample.period = value[0] - before if value[0] > before else value[0]
                self.put(layout, member, misc, sample)
        return 0

    cdef SampleQueue queue_for(self, Layout layout, Layout member, uint32_t cpu):
        key = layout.number, member.number, cpu
        cdef SampleQueue queue = self.queues.get(key)
        if queue is None:
            queue = self.queues[key] = SampleQueue()
            queue.event, queue.cpu = member.number, cpu
            queue.max_chain, queue.machine = layout.max_chain, layout.machine
            queue.has_cgroup = layout.fields & CGROUP != 0
        layout.last_queue = queue
        return queue

    cdef int put(self, Layout layout, Layout member, int misc, const Sample *sample) except -1:
        cdef uint32_t cpu = sample.cpu if self.separates_cpus else 0
        cdef SampleQueue queue = layout.last_queue
        if queue is None or queue.cpu != cpu or queue.event != member.number:
            queue = self.queue_for(layout, member, cpu)
        cdef uint64_t *start = queue.room_for(8 * MAX_RECORD_WORDS if layout.max_chain else 48)
        cdef uint64_t *out = start + 5
        start[1], start[2] = sample.runtime_address, sample.task
        start[3], start[4] = max(sample.time, self.floor) + self.shift, sample.period
        if layout.max_chain:
            out[0] = sample.chain_length
            memcpy(out + 1, sample.chain, 8 * sample.chain_length)
            out += 1 + sample.chain_length
            if layout.machine != NULL:
                out = put_user_side(layout, sample, out, MAX_RECORD_WORDS - 1 - (out - start))
        if queue.has_cgroup:
            out[0] = sample.cgroup
            out += 1
        (<perf_event_header *>start)[0] = perf_event_header(
            PERF_RECORD_SAMPLE, misc, 8 * (out - start)
        )
        queue.size += 8 * (out - start)
        return 0
