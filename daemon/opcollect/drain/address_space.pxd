from libc.stdint cimport uint32_t, uint64_t

from opcollect.drain.files cimport File, Files, Interpreter

ctypedef struct Mapping:
    uint64_t start
    uint64_t end
    uint64_t bias  # file offset = runtime address - bias
    uint64_t since
    uint64_t until
    File *file
    uint64_t unresolved  # the number of its entry in UnresolvedMappings; 0 until it is sampled
    uint32_t image  # 0 until that entry is resolved
    uint32_t table  # likewise, its unwind table

ctypedef struct Mappings:
    Mapping *items
    size_t count
    size_t capacity

ctypedef struct AddressSpace:
    size_t references
    Mappings present  # sorted, and disjoint
    size_t last_hit  # a guess at which of those the next sample is in
    Mappings past  # replaced, but perhaps sampled before that
    uint64_t replaced_at
    uint64_t anon_start
    uint64_t anon_end
    # Text that anonymous code has replaced, perhaps with a copy of it. `since` and `until` are the
    # first and the last time that it was mapped over, and `unresolved` is 1 if code has run there.
    Mappings shadowed
    # What Interpreters.find has found, and at which count of its changes; 0 if it must look again.
    const Interpreter *interpreter
    uint64_t interpreter_bias
    uint64_t searched_at

cdef AddressSpace *new_space() noexcept nogil
cdef void drop_space(AddressSpace *space, Files files) noexcept nogil
cdef bint unshare(AddressSpace **space) noexcept nogil
cdef bint overlay(
    AddressSpace *space, Files files, uint64_t time, uint64_t start, uint64_t end,
    uint64_t file_offset, File *file,
) noexcept nogil
cdef bint shadow(AddressSpace *space, uint64_t time, uint64_t start, uint64_t end) noexcept nogil
cdef void forget_shadowed(
    AddressSpace *space, Files files, uint64_t start, uint64_t end
) noexcept nogil
cdef void forget_past(AddressSpace *space, Files files, uint64_t cutoff) noexcept nogil
cdef int collect_images(const AddressSpace *space, set images) except -1

cdef inline size_t last_starting_by(const Mappings *mappings, uint64_t address) noexcept nogil:
    """Return the index of the last mapping that starts at or before an address, or 0.

    The search has no branch to mispredict, and lookahead.pyx takes the same steps.
    """
    cdef size_t low = 0, count = mappings.count, half
    while count > 1:
        half = count // 2
        low += half * (mappings.items[low + half].start <= address)
        count -= half
    return low

cdef inline size_t first_ending_after(const Mappings *mappings, uint64_t address) noexcept nogil:
    cdef size_t index = last_starting_by(mappings, address)
    return index + (index < mappings.count and mappings.items[index].end <= address)

cdef inline bint covers(const Mapping *mapping, uint64_t address, uint64_t time) noexcept nogil:
    return mapping.start <= address < mapping.end and mapping.since <= time < mapping.until

cdef inline Mapping *shadowed_at(AddressSpace *space, uint64_t address) noexcept nogil:
    cdef Mapping *text
    for text in space.shadowed.items[:space.shadowed.count]:
        if text.start <= address < text.end:
            return text
    return NULL

cdef inline Mapping *mapping_at(
    AddressSpace *space, uint64_t address, uint64_t time
) noexcept nogil:
    """Return the mapping that held the address at that time, or NULL."""
    cdef size_t index = space.last_hit
    if index < space.present.count and covers(&space.present.items[index], address, time):
        return &space.present.items[index]
    index = space.last_hit = last_starting_by(&space.present, address)
    if index < space.present.count and covers(&space.present.items[index], address, time):
        return &space.present.items[index]
    if time < space.replaced_at:
        for index in range(space.past.count, 0, -1):
            if covers(&space.past.items[index - 1], address, time):
                return &space.past.items[index - 1]
    return NULL
