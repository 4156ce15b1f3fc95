"""An address space's executable mappings, with enough of their past to resolve late samples.

Anonymous regions are not listed. They only cut holes in file mappings and widen one range, so
that a JIT compiler's thousands of regions cost no memory.
"""

from libc.stdlib cimport calloc, free
from libc.string cimport memmove

from opcollect.drain.files cimport share
from opcollect.support cimport NEVER, reserve

cdef enum:
    # No record reports munmap, so a long-lived process could grow its list without end.
    MAX_MAPPINGS = 16384
    MAX_SHADOWED = 256


cdef AddressSpace *new_space() noexcept nogil:
    cdef AddressSpace *space = <AddressSpace *>calloc(1, sizeof(AddressSpace))
    if space != NULL:
        space.references = 1
        space.anon_start = NEVER
    return space


cdef void drop_space(AddressSpace *space, Files files) noexcept nogil:
    cdef size_t index
    if space == NULL:
        return
    space.references -= 1
    if space.references == 0:
        for index in range(space.present.count):
            files.drop(space.present.items[index].file)
        forget_past(space, files, NEVER)
        forget_shadowed(space, files, 0, NEVER)
        free(space.present.items)
        free(space.past.items)
        free(space.shadowed.items)
        free(space)


cdef bint make_room(Mappings *mappings, size_t extra) noexcept nogil:
    return reserve(&mappings.items, &mappings.capacity, mappings.count + extra, sizeof(Mapping))


cdef void append_copies(Mappings *target, const Mappings *source) noexcept nogil:
    cdef size_t index
    for index in range(source.count):
        target.items[target.count] = source.items[index]
        share(source.items[index].file)
        target.count += 1


cdef bint unshare(AddressSpace **space) noexcept nogil:
    """Make a space safe to change. A forked child shares its parent's until one of them maps."""
    cdef AddressSpace *shared = space[0]
    cdef AddressSpace *own
    if shared.references == 1:
        return True
    own = new_space()
    if own == NULL:
        return False
    if not (
        make_room(&own.present, shared.present.count)
        and make_room(&own.past, shared.past.count)
        and make_room(&own.shadowed, shared.shadowed.count)
    ):
        free(own.present.items)
        free(own.past.items)
        free(own)
        return False
    append_copies(&own.shadowed, &shared.shadowed)
    append_copies(&own.present, &shared.present)
    append_copies(&own.past, &shared.past)
    own.replaced_at = shared.replaced_at
    own.anon_start, own.anon_end = shared.anon_start, shared.anon_end
    shared.references -= 1
    space[0] = own
    return True


cdef bint overlay(
    AddressSpace *space, Files files, uint64_t time, uint64_t start, uint64_t end,
    uint64_t file_offset, File *file,
) noexcept nogil:
    """Map a file, or nothing if it is NULL, over what was there. Return False if out of room."""
    cdef Mappings *present = &space.present
    cdef size_t first = first_ending_after(present, start), after = first, count = 0, index
    cdef Mapping[3] pieces
    if start >= end:
        return True
    while after < present.count and present.items[after].start < end:
        after += 1
    if first < after or (file != NULL and file.interpreter != NULL):
        space.searched_at = 0

    if first < after and present.items[first].start < start:
        pieces[count] = present.items[first]
        pieces[count].end = start
        count += 1
    if file != NULL:
        pieces[count] = Mapping(start, end, start - file_offset, time, NEVER, file, 0, 0, 0)
        count += 1
    if first < after and present.items[after - 1].end > end:
        pieces[count] = present.items[after - 1]
        pieces[count].start = end
        count += 1
    if first == after and count == 0:
        return True
    if present.count + count - (after - first) > MAX_MAPPINGS:
        return False
    if not (make_room(present, count) and make_room(&space.past, after - first)):
        return False

    for index in range(first, after):
        space.past.items[space.past.count] = present.items[index]
        space.past.items[space.past.count].until = time
        space.past.count += 1
        space.replaced_at = max(space.replaced_at, time)
    memmove(
        present.items + first + count, present.items + after,
        (present.count - after) * sizeof(Mapping),
    )
    for index in range(count):
        present.items[first + index] = pieces[index]
        share(pieces[index].file)
    present.count = present.count + count - (after - first)
    if file != NULL:
        forget_shadowed(space, files, start, end)
    return True


cdef bint shadow(AddressSpace *space, uint64_t time, uint64_t start, uint64_t end) noexcept nogil:
    """Note the text that anonymous code is about to replace. Return False if there is none."""
    cdef size_t index = first_ending_after(&space.present, start)
    cdef bint is_over_text = False
    cdef Mapping *text
    for text in space.shadowed.items[:space.shadowed.count]:
        if text.start < end and start < text.end:
            text.until, is_over_text = time, True
    while (
        index < space.present.count and space.present.items[index].start < end
        and space.shadowed.count < MAX_SHADOWED and make_room(&space.shadowed, 1)
    ):
        text = &space.shadowed.items[space.shadowed.count]
        text[0] = space.present.items[index]
        text.start, text.end = max(text.start, start), min(text.end, end)
        text.since, text.until, text.unresolved = time, time, 0
        share(text.file)
        space.shadowed.count += 1
        index, is_over_text = index + 1, True
    return is_over_text


cdef void forget_shadowed(
    AddressSpace *space, Files files, uint64_t start, uint64_t end
) noexcept nogil:
    cdef size_t index, remaining = 0
    for index in range(space.shadowed.count):
        if space.shadowed.items[index].start < end and start < space.shadowed.items[index].end:
            files.drop(space.shadowed.items[index].file)
        else:
            space.shadowed.items[remaining] = space.shadowed.items[index]
            remaining += 1
    space.shadowed.count = remaining


cdef void forget_past(AddressSpace *space, Files files, uint64_t cutoff) noexcept nogil:
    """Drop what was replaced before the oldest sample that can still arrive."""
    cdef size_t index, remaining = 0
    for index in range(space.past.count):
        if space.past.items[index].until <= cutoff:
            files.drop(space.past.items[index].file)
        else:
            space.past.items[remaining] = space.past.items[index]
            remaining += 1
    space.past.count = remaining


cdef int collect_images(const AddressSpace *space, set images) except -1:
    cdef size_t index
    for index in range(space.present.count):
        images.add(space.present.items[index].image)
    for index in range(space.past.count):
        images.add(space.past.items[index].image)
    for index in range(space.shadowed.count):
        images.add(space.shadowed.items[index].image)
    return 0
