"""Explains why the kernel refused an event or a ring, with the cure."""

import errno
import os
import resource

from opcore.errors import OpctlError
from opctld.sampling.events import HARDWARE, Attributes


def sysctl(name: str) -> int | None:
    try:
        with open(f"/proc/sys/kernel/{name}") as file:
            return int(file.read())
    except (OSError, ValueError):
        return None


def event_refused(name: str, attributes: Attributes, error: OSError) -> OpctlError:
    cause, cure = _explain(attributes, error)
    return OpctlError(f"cannot sample {name}: {cause}", hint=cure)


def not_permitted(what: str) -> OpctlError:
    cause, cure = _explain_permission()
    return OpctlError(f"{what}, but {cause}", hint=cure)


def ring_refused(error: OSError) -> OpctlError:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return OpctlError(
        f"cannot lock memory for the kernel's rings: {error.strerror}",
        hint=f"lower --buffer-size, or raise RLIMIT_MEMLOCK (ulimit -l, now {limit // 1024}) "
        "or kernel.perf_event_mlock_kb",
    )


def _explain(attributes: Attributes, error: OSError) -> tuple[str, str]:
    code = error.errno
    if code in (errno.EACCES, errno.EPERM):
        return _explain_permission()
    if code in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP) and attributes.type == HARDWARE:
        return (
            "this machine has no PMU that can sample it, as is usual in a VM",
            "use --event cpu-clock, which needs none",
        )
    max_rate = sysctl("perf_event_max_sample_rate")
    if code == errno.EINVAL and max_rate and attributes.frequency > max_rate:
        return (
            f"the kernel allows at most {max_rate} samples a second",
            "lower --frequency, or raise kernel.perf_event_max_sample_rate",
        )
    if code in (errno.EMFILE, errno.ENFILE):
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return (
            f"each event needs a descriptor on each CPU, and the limit is {limit}",
            "raise it with ulimit -n or LimitNOFILE, or sample fewer events",
        )
    if code == errno.EBUSY:
        return "another program has the PMU to itself", "end it, or use --event cpu-clock"
    if code == errno.ENOSYS:
        return "this kernel has no perf events", "use a kernel built with CONFIG_PERF_EVENTS"
    if code == errno.ESRCH:
        return "the process has ended", "try again with one that is running"
    return f"the kernel said: {error.strerror}", "try --event cpu-clock, which every kernel has"


def _explain_permission() -> tuple[str, str]:
    if os.geteuid() == 0:
        return (
            "the kernel refused even root",
            "in a container, allow the perf_event_open system call and add CAP_PERFMON",
        )
    return (
        f"kernel.perf_event_paranoid is {sysctl('perf_event_paranoid')}",
        "run this as root; a plain `opctl record -- CMD` needs no root up to a setting of 2",
    )
