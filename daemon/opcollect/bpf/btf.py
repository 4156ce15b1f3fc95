"""Finds where the kernel keeps a task's thread pointer, from its BTF."""

import errno
import functools
import struct

_KERNEL_BTF = "/sys/kernel/btf/vmlinux"
_HEADER = struct.Struct("=4x5I")
_TYPE = _MEMBER = struct.Struct("=3I")
_STRUCT = 4
_BIT_OFFSET_MASK = 0xFFFFFF
# On x86-64; and on arm64, where it is a structure that begins with tp_value.
_MEMBERS = b"fsbase", b"uw"


@functools.cache
def thread_pointer_offset() -> int:
    """Return its offset in struct task_struct. Raises OSError."""
    try:
        with open(_KERNEL_BTF, "rb") as file:
            content = file.read()
    except FileNotFoundError:
        raise OSError(errno.ENOENT, "the kernel was built without BTF") from None
    task, thread = _members(content, b"task_struct"), _members(content, b"thread_struct")
    for name in _MEMBERS:
        if name in thread and b"thread" in task:
            return task[b"thread"] + thread[name]
    raise OSError(errno.ENOENT, "the kernel's BTF has no thread pointer")


def _members(content: bytes, structure: bytes) -> dict[bytes, int]:
    """Return a structure's offsets. It is searched for, as reading each type takes 0.1 s."""
    header_bytes, types_at, types_bytes, names_at, _ = _HEADER.unpack_from(content)
    first, names = header_bytes + types_at, header_bytes + names_at
    name_at = content.find(b"\0%b\0" % structure, names) + 1 - names
    at = first - 1
    while (
        name_at > 0
        and (at := content.find(struct.pack("=I", name_at), at + 1, first + types_bytes)) > 0
    ):
        info = _TYPE.unpack_from(content, at)[1]
        if (at - first) % 4 == 0 and info >> 24 & 31 == _STRUCT:
            listed = content[at + _TYPE.size :][: (info & 0xFFFF) * _MEMBER.size]
            return {
                content[names + name : content.index(0, names + name)]: (bits & _BIT_OFFSET_MASK)
                // 8
                for name, _, bits in _MEMBER.iter_unpack(listed)
            }
    return {}
