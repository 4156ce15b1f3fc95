"""Finds out whether a seccomp filter kills the process for a system call, and survives that."""

import contextlib
import os
import resource
from collections.abc import Callable

from opcore.diagnosis import machine


def is_fatal(call: Callable[[], object]) -> bool:
    """Whether a filter would kill this process for `call`. Under a filter, a child tries it."""
    if not machine.has_seccomp_filter():
        return False
    # A pipe tells the outcome, since no exit status is kept where SIGCHLD is ignored.
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as outcome:
        try:
            if (pid := os.fork()) == 0:
                try:
                    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                    call()
                finally:
                    with contextlib.suppress(OSError):
                        os.write(writing, b"survived")
                    os._exit(0)
        except BlockingIOError:  # `ulimit -u` leaves no room to ask, and few filters kill.
            return False
        finally:
            os.close(writing)
        has_survived = outcome.read()
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)
    return not has_survived
