"""System calls that Python has only if it was built against a recent C library.

conda-forge's Python, which many clusters use, was not.
"""

import ctypes
import fcntl
import os

_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS = 1033
_F_SEAL_SHRINK, _F_SEAL_GROW, _F_SEAL_WRITE = 2, 4, 8
_SYS_PIDFD_OPEN = 434  # On every architecture.


def memfd_create(name: str) -> int:
    """Return a file in memory, which is closed on exec and can be sealed."""
    return _checked(_LIBC.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def seal(memfd: int) -> None:
    """Forbid any further change to the file's content and size."""
    fcntl.fcntl(memfd, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW | _F_SEAL_WRITE)


def pidfd_open(pid: int) -> int:
    return _checked(_LIBC.syscall(_SYS_PIDFD_OPEN, pid, 0))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result
