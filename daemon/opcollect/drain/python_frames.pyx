"""Puts a sample's Python frames among its native ones, each beside the call that runs it.

All stacks here begin with their innermost frame. One call of the interpreter's loop runs a row of
Python frames. From 3.12 a row ends with a shim, whose address lies in that call's native frame.
Before, rows and calls are paired by their order.
"""

from libc.stdint cimport uint16_t
from libc.string cimport memcpy, memset

from opcollect.bpf.layout cimport INNER_FRAME, NO_INSTRUCTION, SHIM_FRAME
from opcollect.drain.callchains cimport MAX_FRAMES, PYTHON_FLAG
from opcollect.drain.files cimport ANON_IMAGE, MAX_LOOP_PARTS, UNKNOWN_IMAGE, CodeRange

cdef enum:
    LARGEST_LOOP_FRAME = 1 << 16


cdef inline Frame missing(Missing reason) noexcept nogil:
    return Frame(reason, PYTHON_FLAG | NO_INSTRUCTION, 0, 0)


cdef inline bint is_loop(const NativeStack *native, size_t index) noexcept nogil:
    cdef const CodeRange *part
    cdef uint64_t offset = native.frames[index].address - native.bias
    for part in native.interpreter.loop[:MAX_LOOP_PARTS]:
        if offset - part.start < part.size:
            return True
    return False


cdef inline bint runs(
    const NativeStack *native, size_t index, const PythonFrame *last
) noexcept nogil:
    """Whether a native frame can be the one that runs the row that ends in `last`."""
    if last.role != SHIM_FRAME:
        return is_loop(native, index)
    if last.code - native.frames[index].sp >= LARGEST_LOOP_FRAME:
        return False
    if index + 1 == native.count:
        return is_loop(native, index)
    return last.code < native.frames[index + 1].sp


cdef size_t end_of_row(const PythonStack *python, size_t first) noexcept nogil:
    while first + 1 < python.count and python.frames[first].role == INNER_FRAME:
        first += 1
    return first + 1


cdef size_t first_with_row(const NativeStack *native, const PythonStack *python) noexcept nogil:
    """Return where pairing begins: past the innermost call, if that is just beginning or ending."""
    cdef size_t index, calls = 0, rows = 0, innermost = 0, in_kernel = 0
    if not (native.is_whole and python.is_whole and native.interpreter.layout.minor < 12):
        return 0
    for index in range(python.count):
        rows += python.frames[index].role != INNER_FRAME
    for index in range(native.count):
        in_kernel += native.frames[index].sp == 0
        if is_loop(native, index):
            innermost, calls = innermost if calls else index, calls + 1
    return innermost + 1 if calls == rows + 1 and innermost <= in_kernel + 1 else 0


cdef inline size_t add_python(
    Frame *merged, size_t depth, const PythonStack *python, size_t first, size_t count
) noexcept nogil:
    cdef const PythonFrame *frame
    for frame in python.frames[first:first + count]:
        if frame.role != SHIM_FRAME:
            merged[depth] = Frame(
                frame.code, PYTHON_FLAG | frame.instruction & NO_INSTRUCTION, 0, 0
            )
            depth += 1
    if count and first + count == python.count and not python.is_whole:
        merged[depth] = missing(UNKNOWN_FUNCTION)
        depth += 1
    return depth


cdef size_t interleave(
    Frame *merged, const NativeStack *native, const PythonStack *python
) noexcept nogil:
    """Return the merged depth, or 0 if no frame has a place. It can be two more than the sum."""
    cdef uint16_t[MAX_FRAMES] counts
    cdef size_t index, placed = 0, outermost = 0, depth = 0, end = end_of_row(python, 0)
    memset(counts, 0, native.count * sizeof(uint16_t))
    for index in range(first_with_row(native, python), native.count):
        if placed < python.count and runs(native, index, &python.frames[end - 1]):
            counts[index], outermost = end - placed, index
            placed, end = end, end_of_row(python, end)
    if native.is_whole:
        if placed == 0:
            return 0
        counts[outermost] += python.count - placed  # `throw` links frames that no call runs.
    placed = 0
    for index in range(native.count):
        merged[depth] = native.frames[index]
        depth = add_python(merged, depth + 1, python, placed, counts[index])
        placed += counts[index]
    # The native stack has ended early, so a frame of no image stands for the rest of it.
    merged[depth] = Frame(0, UNKNOWN_IMAGE, 0, 0)
    end = add_python(merged, depth + 1, python, placed, python.count - placed)
    depth = end if end > depth + 1 else depth
    return depth if depth > native.count else 0


cdef size_t mark(Frame *merged, const NativeStack *native, Missing reason) noexcept nogil:
    """Say why Python's frames are missing, at the outermost call of the loop.

    Return the new depth, or 0 if there is no such call, or a trampoline names its function.
    """
    cdef size_t index = native.count
    while index and not is_loop(native, index - 1):
        index -= 1
    if index == 0 or (index < native.count and native.frames[index].image_id == ANON_IMAGE):
        return 0
    memcpy(merged, native.frames, index * sizeof(Frame))
    merged[index] = missing(reason)
    memcpy(merged + index + 1, native.frames + index, (native.count - index) * sizeof(Frame))
    return native.count + 1
