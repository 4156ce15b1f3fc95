"""Tells what kind of input a path is."""

import os
import stat
from typing import Literal

from opcore.errors import OpctlError

Kind = Literal["perf", "oprofile"]
STANDARD_INPUT = "-"

_WHAT_IS_READ = "give a perf.data file, an OProfile session directory or an oparchive tree"
# The second is how a machine of the other byte order writes it, and the third is from before 2012.
PERF_MAGICS = (b"PERFILE2", b"2ELIFREP", b"PERFFILE")
_UNPACK = "unpack it, and import what it holds"
_TAR_MAGIC_AT = 257
_FOREIGN = {
    b"\x7fELF": ("a program or a library", _WHAT_IS_READ),
    b"\x1f\x8b": ("compressed with gzip", _UNPACK),
    b"BZh": ("compressed with bzip2", _UNPACK),
    b"\xfd7zXZ": ("compressed with xz", _UNPACK),
    b"PK\x03\x04": ("a zip file", _UNPACK),
    b"\x28\xb5\x2f\xfd": (
        "compressed with zstd",
        f"{_UNPACK}; an opctl archive is read as it is, with --archive",
    ),
    b"DAE\n": ("one sample file of OProfile", "give the session directory that holds it"),
    b"OPCTL": ("a file of an opctl store", "read its directory with `opctl report --session-dir`"),
    b"gmon": ("a gprof profile", _WHAT_IS_READ),
}


def kind_of(path: str) -> Kind:
    """Return whose data a path holds. A pipe is not read, since that would consume its start."""
    if path == STANDARD_INPUT:
        return "perf"
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            # `perf record --threads` and `--kcore` write a folder.
            return "perf" if _start_of(os.path.join(path, "data")) in PERF_MAGICS else "oprofile"
        if stat.S_ISFIFO(mode):
            return "perf"
        if not stat.S_ISREG(mode):
            raise OpctlError(f"{path} is not a file or a directory", hint=_WHAT_IS_READ)
        start = _start_of(path)
    except OSError as error:
        raise OpctlError(f"cannot read {path}: {error.strerror}", hint=_WHAT_IS_READ) from error
    if start in PERF_MAGICS:
        return "perf"
    if not start:
        raise OpctlError(f"{path} is empty", hint=_WHAT_IS_READ)
    if any(magic.startswith(start) for magic in PERF_MAGICS):
        raise OpctlError(f"{path} is truncated: it ends in its header", hint="copy it again")
    for magic, (what, cure) in _FOREIGN.items():
        if start.startswith(magic):
            raise OpctlError(f"{path} is {what}, which cannot be imported", hint=cure)
    if _start_of(path, _TAR_MAGIC_AT).startswith(b"ustar"):
        raise OpctlError(f"{path} is a tar file, which cannot be imported", hint=_UNPACK)
    raise OpctlError(f"{path} is not a perf.data file", hint=_WHAT_IS_READ)


def _start_of(path: str, position: int = 0) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        file.seek(position)
        return file.read(8)
