"""Finds where the kernel keeps a task's thread pointer and its IDs, from its BTF."""

import errno
import functools
import struct

_KERNEL_BTF = "/sys/kernel/btf/vmlinux"
_HEADER = struct.Struct("=4x5I")
_TYPE = _MEMBER = struct.Struct("=3I")
_STRUCT = 4
_BIT_OFFSET_MASK = 0xFFFFFF
_IDS = "uid", "euid", "suid", "gid", "egid", "sgid"


@functools.cache
def task_offsets() -> dict[str, int]:
    """Return the offsets that python.bpf.c needs, by their names there. Raises OSError."""
    try:
        with open(_KERNEL_BTF, "rb") as file:
            content = file.read()
    except FileNotFoundError:
        raise OSError(errno.ENOENT, "the kernel was built without BTF") from None
    task, thread, credentials = (
        _members(content, name) for name in (b"task_struct", b"thread_struct", b"cred")
    )
    try:
        # On arm64, the second is a structure that begins with tp_value.
        thread_pointer = task[b"thread"] + (thread.get(b"fsbase") or thread[b"uw"])
        ids = {f"CRED_{name.upper()}": credentials[name.encode()] for name in _IDS}
        return {"THREAD_POINTER": thread_pointer, "CREDENTIALS": task[b"real_cred"], **ids}
    except KeyError as error:
        raise OSError(errno.ENOENT, f"the kernel's BTF has no {error.args[0].decode()}") from None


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
