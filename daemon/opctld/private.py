"""Shields a private daemon or tool from the signals and limits that are meant for a user's job."""

import resource
import signal

# A soft limit that a job script has lowered is meant for the job's own programs.
_LIMITS = (
    resource.RLIMIT_AS,
    resource.RLIMIT_CPU,
    resource.RLIMIT_DATA,
    resource.RLIMIT_FSIZE,
    resource.RLIMIT_MEMLOCK,
    resource.RLIMIT_NOFILE,
    resource.RLIMIT_NPROC,
)


def leave_the_job() -> None:
    """Call it before any thread starts. The process then ends only when its launcher has gone.

    A scheduler signals every process of a job, and the command may run on for long after that.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for limit in _LIMITS:
        _, hard_limit = resource.getrlimit(limit)
        resource.setrlimit(limit, (hard_limit, hard_limit))
