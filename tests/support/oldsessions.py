"""OProfile's sessions: a real one, a writer of others, and the commands that read them."""

import importlib
import os
import struct
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

HEAT = Path(__file__).parent.parent / "fixtures" / "oprofile-heat.tar.gz"
APP, LIBRARY = "/srv/heat/heat", "/srv/heat/libgrid.so"
HEAT_MTIME = 1_798_189_246
# Where the functions of the real session's binaries begin, in the file and in memory alike.
CHECKSUM, SOLVE, MAIN, RELAX, RESIDUAL = 0x1149, 0x118E, 0x11C0, 0x10F9, 0x115A
I386_ABI = """sizeof_struct_opd_header 64
offsetof_header_cpu_speed 28
offsetof_header_mtime 36
offsetof_header_cg_to_is_kernel 44
"""


def unpack_heat(root):
    """Unpack the recorded session, with its binaries, sources, `oprofile_data` and `expected`."""
    with tarfile.open(HEAT) as archive:
        for member in (member for member in archive if member.isfile()):
            path = root / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
            os.utime(path, (member.mtime, member.mtime))
    return root / "srv" / "heat"


def table(nodes, *, version=0x13, order="<", is_32_bit=False, mtime=HEAT_MTIME, kernel=(0, 0)):
    """`nodes` are counts by key, or pairs of them. `kernel` is of the image, and of its callee."""
    nodes = list(nodes.items() if isinstance(nodes, dict) else nodes)
    padding = "" if is_32_bit else "4x"
    tail = {0x12: "4x8x16x8x"}.get(version, f"{padding}16x")
    fields = b"DAE\n", version, 1, 0, 0, 0, kernel[0], 2000.0, mtime, kernel[1]
    capacity = 1 << len(nodes).bit_length()
    return b"".join(
        [
            struct.pack(f"{order}4s6I{padding}dQI{tail}", *fields),
            struct.pack(f"{order}II24x16x", capacity, len(nodes) + 1),
            *(struct.pack(f"{order}QI4x", *node) for node in nodes),
            bytes(16 * (capacity - len(nodes) - 1) + 4 * capacity),
        ]
    )


def write(
    directory,
    image,
    nodes,
    *,
    app=APP,
    callee=None,
    session="current",
    leaf="{}.all.all.all",
    **how,
):
    """`leaf` is the file's name, where {} stands for the usual event."""
    app, image, callee = (p and (p if p[0] == "{" else "{root}" + p) for p in (app, image, callee))
    folder = f"{app}/{{dep}}/{image}" + (f"/{{cg}}/{callee}" if callee else "")
    path = Path(directory) / "samples" / session / folder / leaf.format("CYCLES.1000.0")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(table(nodes, **how))
    return path


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        """Return the words of each line."""
        assert self.status == 0, self.err
        return [line.split() for line in self.out.splitlines()]


def call(capfd, program, *words):
    """Run the command in this process, which is quicker than starting it."""
    module = "opctl.cli" if program == "opctl" else f"oprofile.{program}"
    with mock.patch.object(sys, "argv", [program, *map(str, words)]), mock.patch("opctl.cli.gc"):
        status = importlib.import_module(module).main()
    return Result(status, *capfd.readouterr())
