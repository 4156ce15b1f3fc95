"""The count table: the counts since the last flush, by context, image id and offset."""

from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memmove

from opcollect.drain.callchains cimport CallNode, free_tree, stacks_by_series
from opcollect.drain.counts cimport Count, free_counts, make_counts, pack, sort_packed
from opcollect.drain.files cimport ANON_IMAGE, BPF, share
from opcollect.drain.process_table cimport NO_OWNER, RELEASED_PID
from opcollect.drain.quota cimport admit
from opcollect.drain.unresolved cimport UNRESOLVED_FLAG, Entry
from opcollect.support cimport mix, reserve

import os
from collections import namedtuple

from opcore.model.histogram import Histogram
from opcollect.drain.unresolved import UnresolvedFile

cdef enum:
    MAX_CONTEXTS = 1 << 17

Series = namedtuple(
    "Series",
    "image event slice_start_ns slice_length_ns app app_inode owner cgroup in_guest"
    " pid started_at tid cpu membership rank thread_name script histogram",
)


cdef uint64_t hash_context(uint64_t state, const Context *context) noexcept nogil:
    cdef uint64_t word
    cdef size_t index
    for index in range((sizeof(Context) - NAME_BYTES) // 8 - 1):
        memcpy(&word, <const char *>context + 8 * index, 8)
        state = mix(state, word)
    for index in range(NAME_BYTES // 8 if context.thread_name[0] else 0):
        memcpy(&word, context.thread_name + 8 * index, 8)
        state = mix(state, word)
    return state


cdef uint32_t resolved_id(uint32_t image_id, UnresolvedMappings unresolved, dict pending) except 0:
    """Return the image of an unresolved image id. If it has none yet, note it in `pending`."""
    if not image_id & UNRESOLVED_FLAG:
        return image_id
    cdef const Entry *entry = unresolved.entry_of(image_id)
    if not entry.image and image_id not in pending:
        name = b"[bpf]" if entry.file.kind == BPF else <bytes><char *>entry.file.name
        pending[image_id] = UnresolvedFile(name, unresolved.first + (entry - unresolved.entries))
    return entry.image or image_id


cdef uint64_t resolved_series(
    uint64_t series, UnresolvedMappings unresolved, dict pending
) except 0:
    return series >> 32 << 32 | resolved_id(<uint32_t>series, unresolved, pending)


cdef object id_or_none(uint32_t number, bint is_recorded):
    """Return a pid or tid, or None if it is not recorded or the task had already freed it."""
    return number if is_recorded and number != RELEASED_PID else None


cdef class CountTable:
    def __cinit__(self, Files files, size_t expected_rows):
        self.files = files
        self.seed = self.tree.seed = int.from_bytes(os.urandom(8), "little")
        self.context_mask = 63
        self.context_slots = <uint32_t *>calloc(self.context_mask + 1, sizeof(uint32_t))
        if self.context_slots == NULL or not make_counts(&self.counts, expected_rows, self.seed):
            raise MemoryError

    def __dealloc__(self):
        free_counts(&self.counts)
        free(self.contexts)
        free(self.context_slots)
        free_tree(&self.tree)

    cdef uint32_t intern(self, const Context *context) noexcept nogil:
        """Return the context's number, from 1, or 0 if there is no room for another."""
        if 2 * self.context_count > self.context_mask and not self.grow_contexts():
            return 0
        cdef size_t index = hash_context(self.seed, context) & self.context_mask
        while self.context_slots[index]:
            if memcmp(&self.contexts[self.context_slots[index] - 1], context, sizeof(Context)) == 0:
                return self.context_slots[index]
            index = (index + 1) & self.context_mask
        if not (
            admit(&self.context_quota, context.owner, 1, self.context_count, MAX_CONTEXTS)
            and reserve(
                &self.contexts, &self.context_capacity, self.context_count + 1, sizeof(Context)
            )
        ):
            return 0
        self.contexts[self.context_count] = context[0]
        share(context.app)
        share(context.script)
        self.context_count += 1
        self.context_slots[index] = self.context_count
        return self.context_count

    cdef bint grow_contexts(self) noexcept nogil:
        cdef size_t mask = 2 * self.context_mask + 1, number, index
        cdef uint32_t *slots = <uint32_t *>calloc(mask + 1, sizeof(uint32_t))
        if slots == NULL:
            return False
        for number in range(self.context_count):
            index = hash_context(self.seed, &self.contexts[number]) & mask
            while slots[index]:
                index = (index + 1) & mask
            slots[index] = number + 1
        free(self.context_slots)
        self.context_slots, self.context_mask = slots, mask
        return True

    cdef void replace_unresolved(self, UnresolvedMappings unresolved, dict pending) except *:
        """Replace unresolved image ids with their images. Nothing can be counted after this."""
        cdef size_t index
        cdef Count *count
        cdef CallNode *node
        pack(&self.counts)
        for index in range(self.counts.used):
            count = &self.counts.slots[index]
            if count.series & UNRESOLVED_FLAG:
                count.series = resolved_series(count.series, unresolved, pending)
        for index in range(self.tree.count):
            node = &self.tree.nodes[index]
            if node.parent:
                node.image_id = resolved_id(node.image_id, unresolved, pending)
            else:
                node.offset = resolved_series(node.offset, unresolved, pending)

    cdef list series(self, dict pending):
        cdef size_t first = 0, after
        cdef uint64_t key
        cdef uint32_t image_id
        cdef const Context *context
        cdef Count *rows = self.counts.slots
        cdef char *packed
        cdef bint has_process
        cdef list found = []
        cdef dict stacks = stacks_by_series(&self.tree, pending)
        with nogil:
            sort_packed(&self.counts)
        while first < self.counts.used:
            key, packed, after = rows[first].series, <char *>&rows[first], first
            # Close up the rows without their series, in place, as Histogram wants them.
            while after < self.counts.used and rows[after].series == key:
                memmove(packed + 24 * (after - first), &rows[after].offset, 24)
                after += 1
            image_id, context = <uint32_t>key, &self.contexts[(key >> 32) - 1]
            histogram = Histogram.from_packed(packed[:24 * (after - first)])
            histogram.stacks = stacks.get(key)
            # Without a frame in generated code, nothing needs the process that it was given for.
            has_process = context.flags & HAS_PROCESS and not (
                context.flags & (FOR_CALLERS | IN_GUEST) == FOR_CALLERS
                and image_id != ANON_IMAGE
                and not (histogram.stacks and ANON_IMAGE in histogram.stacks.table)
            )
            found.append(Series(
                pending.get(image_id, image_id), context.event,
                context.slice_start, context.slice_length,
                <bytes><char *>context.app.name, context.app.inode,
                None if context.owner == NO_OWNER else context.owner,
                context.cgroup, bool(context.flags & IN_GUEST),
                id_or_none(context.pid, has_process),
                context.started_at if has_process and context.started_at else None,
                id_or_none(context.tid, context.flags & HAS_THREAD),
                context.cpu if context.flags & HAS_CPU else None,
                context.membership, context.rank - 1 if context.rank else None,
                <bytes><char *>context.thread_name if context.thread_name[0] else None,
                <bytes><char *>context.script.name if context.script != NULL else None,
                histogram,
            ))
            first = after
        return found

    cdef void release_apps(self) noexcept nogil:
        cdef size_t index
        for index in range(self.context_count):
            self.files.drop(self.contexts[index].app)
            self.files.drop(self.contexts[index].script)
        self.context_count = 0
