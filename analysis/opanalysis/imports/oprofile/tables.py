"""Parses OProfile's sample files: a header, and a hash table from offsets to counts."""

import math
import struct
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from opcore.errors import OpctlError

MAGIC = b"DAE\n"
# The format of OProfile 1.0 and later, which only operf writes.
OPERF_VERSION = 0x13

# The sizes and offsets of a 64-bit machine, under the names that a session's `abi` file has.
_COMMON = {
    "sizeof_odb_descr_t": 32,
    "sizeof_odb_node_t": 16,
    "sizeof_odb_key_t": 8,
    "sizeof_odb_index_t": 4,
    "sizeof_time_t": 8,
    "offsetof_node_key": 0,
    "offsetof_node_value": 8,
    "offsetof_descr_size": 0,
    "offsetof_descr_current_size": 4,
    "offsetof_header_is_kernel": 24,
    "offsetof_header_cpu_speed": 32,
    "offsetof_header_mtime": 40,
    "offsetof_header_cg_to_is_kernel": 48,
}
_LAYOUTS = {
    0x12: _COMMON | {"sizeof_struct_opd_header": 88},
    0x13: _COMMON | {"sizeof_struct_opd_header": 72},
}
_UNSIGNED = {4: "I", 8: "Q"}
_COPY_AGAIN = "copy the session again, with its file `abi`, or remove this file to read the rest"


class Table(NamedTuple):
    """The content of a sample file.

    `mtime` is that of the sampled binary, or 0. In a file of arcs, it is the caller's.
    """

    version: int
    is_kernel: bool
    is_callee_kernel: bool
    cpu_mhz: float
    mtime: int
    counts: Counter[int]


class _LayoutMismatch(Exception):
    """A file does not fit a layout. The message is written to follow the file's name."""


def parse_abi(data: bytes) -> dict[str, int]:
    lines = (line.split() for line in data.decode("ascii", errors="replace").splitlines())
    return {
        words[0]: int(words[1])
        for words in lines
        if len(words) == 2 and words[1].isdecimal() and len(words[1]) < 6
    }


def parse_table(data: bytes, name: str, abi: Mapping[str, int]) -> Table:
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise OpctlError(
            f"{name} is not a sample file of OProfile", hint="remove it to read the rest"
        )
    if len(data) < 8:
        raise OpctlError(f"{name} is truncated: it ends in its header", hint=_COPY_AGAIN)
    version, order = min((struct.unpack_from(f"{order}I", data, 4)[0], order) for order in "<>")
    if version not in _LAYOUTS:
        raise OpctlError(
            f"{name} has OProfile's format {version:#x}, and only 0x12 and 0x13 can be read",
            hint="use the opreport of the release that wrote it",
        )
    # `abi` tells of the release that ran last, and a saved session may be from an earlier one.
    mismatches = []
    for layout in (_LAYOUTS[version] | dict(abi), _LAYOUTS[version]):
        try:
            return _parse(data, version, order, layout)
        except _LayoutMismatch as mismatch:
            mismatches.append(mismatch)
    raise OpctlError(f"{name} {mismatches[0]}", hint=_COPY_AGAIN)


def _parse(data: bytes, version: int, order: str, layout: Mapping[str, int]) -> Table:
    header_size, node_size = layout["sizeof_struct_opd_header"], layout["sizeof_odb_node_t"]
    nodes_at = header_size + layout["sizeof_odb_descr_t"]
    if len(data) < nodes_at:
        raise _LayoutMismatch("is truncated: it ends in its header")
    try:
        key, time = (_UNSIGNED[layout[f"sizeof_{kind}"]] for kind in ("odb_key_t", "time_t"))
        gap = layout["offsetof_node_value"] - layout["offsetof_node_key"] - struct.calcsize(key)
        tail = node_size - layout["offsetof_node_value"] - 4
        node = struct.Struct(f"{order}{layout['offsetof_node_key']}x{key}{gap}xI{tail}x")
        (capacity,), (used,) = (
            struct.unpack_from(f"{order}I", data, header_size + layout[f"offsetof_descr_{field}"])
            for field in ("size", "current_size")
        )
        is_kernel, is_callee_kernel, mhz, mtime = (
            struct.unpack_from(order + code, data, layout[f"offsetof_header_{field}"])[0]
            for field, code in (
                ("is_kernel", "I"),
                ("cg_to_is_kernel", "I"),
                ("cpu_speed", "d"),
                ("mtime", time),
            )
        )
    except (KeyError, struct.error):
        raise _LayoutMismatch("does not fit the session's file `abi`") from None
    # The table's buckets are not needed, but its exact size is what proves the layout right.
    size = nodes_at + capacity * (node_size + layout["sizeof_odb_index_t"])
    if not 0 < used <= capacity or len(data) > size:
        raise _LayoutMismatch("is damaged, or is from a 32-bit machine whose file `abi` is missing")
    if len(data) < size:
        raise _LayoutMismatch(f"is truncated: it has {len(data):,} of {size:,} bytes")
    counts: Counter[int] = Counter()
    # Node 0 is never used. A count that outgrows its 32 bits goes on in a second node.
    for offset, count in node.iter_unpack(data[nodes_at + node_size : nodes_at + used * node_size]):
        if count:
            counts[offset] += count
    mhz = mhz if math.isfinite(mhz) and 0 < mhz < 1e6 else 0.0
    return Table(version, bool(is_kernel), bool(is_callee_kernel), mhz, mtime, counts)
