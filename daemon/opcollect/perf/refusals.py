"""Explains why the kernel refused an event or a ring, with the cure.

One errno can have several causes, which opening a simpler event tells apart.
"""

import errno
import os
import resource
from dataclasses import replace

from opcollect.events.codes import CACHE, HARDWARE, RAW
from opcollect.events.event import DUMMY, Attributes
from opcollect.perf import syscalls
from opcore.diagnosis import machine
from opcore.diagnosis.findings import Diagnosis
from opcore.errors import OpctlError

_CORE_TYPES = (HARDWARE, CACHE, RAW)
_CYCLES = replace(DUMMY, type=HARDWARE, config=0, period=0, exclude_hypervisor=False)
_ABSENT = (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP)
_FORBIDDEN = (errno.EACCES, errno.EPERM, errno.ENOSYS)
_CAP_SYS_ADMIN, _CAP_PERFMON = 21, 38

_SEE_EVENTS = "choose one from `opctl events`"
_REPORT = "this is a bug in opctl: please report it, with the output of `opctl doctor`"
# What an errno means once the causes that can be tried are ruled out.
_MEANINGS = {
    errno.E2BIG: Diagnosis(
        "this kernel is too old for one of the event's attributes",
        ["leave out the event's extra terms, or use a newer kernel"],
    ),
    errno.EBADF: Diagnosis(
        "the descriptor given for the cgroup is not that of a cgroup with perf events",
        ["give --cgroup a folder of the cgroup v2 hierarchy, or of v1's perf_event controller"],
    ),
    errno.EBUSY: Diagnosis("another program has the PMU to itself", ["end it", machine.USE_CLOCK]),
    errno.EFAULT: Diagnosis("the kernel could not read the event's attributes", [_REPORT]),
    errno.EINTR: Diagnosis(
        "the call was interrupted, as it is when perf and ftrace want the same uprobe",
        ["try again, once that probe is no longer traced"],
    ),
    errno.EINVAL: Diagnosis(
        "its PMU does not accept this code, mask, period or modifier",
        ["leave out masks and modifiers such as :u and :k", _SEE_EVENTS],
    ),
    errno.ENFILE: Diagnosis(
        "the whole system has run out of open files", ["raise fs.file-max with sysctl"]
    ),
    errno.ENODEV: Diagnosis(
        "the CPU is offline, or lacks a feature that the event needs",
        ["check /sys/devices/system/cpu/online", _SEE_EVENTS],
    ),
    errno.ENOENT: Diagnosis("neither this kernel nor this CPU has such an event", [_SEE_EVENTS]),
    errno.ENOMEM: Diagnosis(
        "the kernel has no memory for it", ["free some memory, or ask for fewer events or CPUs"]
    ),
    errno.ENOSPC: Diagnosis(
        "the hardware has no free counter or breakpoint register for it",
        ["ask for fewer events, or end the debugger or profiler that holds them"],
    ),
    errno.ENOSYS: Diagnosis(
        "this kernel or emulator has no perf events",
        ["use a kernel built with CONFIG_PERF_EVENTS, outside gVisor and qemu-user"],
    ),
    errno.EOPNOTSUPP: Diagnosis(
        "its PMU lacks a feature that was asked for, such as an interrupt to sample with",
        ["leave out modifiers, or count it with `opctl stat`", machine.USE_CLOCK],
    ),
    errno.EOVERFLOW: Diagnosis(
        "the call chains asked for are deeper than the kernel allows",
        ["raise kernel.perf_event_max_stack with sysctl"],
    ),
    errno.EPERM: Diagnosis(
        "its PMU cannot leave out the modes asked for, or keeps the event for administrators",
        ["leave out :u and :k, or run this as root"],
    ),
    errno.ESRCH: Diagnosis("the process has ended", ["try again with one that is running"]),
}


def sysctl(name: str) -> int | None:
    try:
        with open(f"/proc/sys/kernel/{name}") as file:
            return int(file.read())
    except (OSError, ValueError):
        return None


def event_refused(name: str, attributes: Attributes, error: OSError) -> OpctlError:
    verb = "sample" if attributes.period or attributes.frequency else "count"
    return explain(attributes, error).error(f"cannot {verb} {name}: ")


def not_permitted(what: str) -> OpctlError:
    return (_filter_in_the_way() or lack_of_privilege()).error(f"{what}, but ")


def ring_refused(error: OSError) -> OpctlError:
    return lack_of_locked_memory(error).error()


def explain(attributes: Attributes, error: OSError) -> Diagnosis:
    code = error.errno or 0
    if code in _FORBIDDEN and (filtered := _filter_in_the_way()):
        return filtered
    if code == errno.EACCES or (code == errno.EPERM and refusal_of(DUMMY)):
        return lack_of_privilege()
    if code == errno.EMFILE:
        return lack_of_descriptors()
    if code in (*_ABSENT, errno.EINVAL) and attributes.type in _CORE_TYPES and lacks_pmu():
        return machine.missing_pmu()
    max_rate = sysctl("perf_event_max_sample_rate")
    if code == errno.EINVAL and max_rate and attributes.frequency > max_rate:
        return Diagnosis(
            f"the kernel allows at most {max_rate} samples a second",
            ["lower --frequency, or raise kernel.perf_event_max_sample_rate"],
        )
    counted = replace(attributes, period=0, frequency=0)
    if code in (errno.EINVAL, errno.EOPNOTSUPP) and counted != attributes and _opens(counted):
        return Diagnosis(
            "its PMU can count it, but not sample it, or not at this period",
            ["count it with `opctl stat`", machine.USE_CLOCK],
        )
    unknown = Diagnosis(f"the kernel said: {error.strerror}", [machine.USE_CLOCK])
    return _MEANINGS.get(code, unknown)


def refusal_of(attributes: Attributes) -> OSError | None:
    """Return the error if the event does not open for this process."""
    try:
        os.close(syscalls.perf_event_open(attributes, 0, -1))
    except OSError as error:
        return error
    return None


def lacks_pmu() -> bool:
    error = refusal_of(_CYCLES)
    return error is not None and error.errno in _ABSENT


def lack_of_privilege() -> Diagnosis:
    paranoid = sysctl("perf_event_paranoid")
    if _is_privileged():
        return Diagnosis(
            "the kernel refused in spite of CAP_PERFMON, so a security module or lockdown did",
            ["allow perf_event in the SELinux or AppArmor policy, and boot without lockdown"],
        )
    if os.geteuid() == 0:
        return Diagnosis(
            f"kernel.perf_event_paranoid is {paranoid}, and this root lacks the host's CAP_PERFMON",
            [
                "give the container CAP_PERFMON (before Linux 5.8, CAP_SYS_ADMIN)",
                "or on the host run: sysctl kernel.perf_event_paranoid=0",
            ],
        )
    return Diagnosis(
        f"kernel.perf_event_paranoid is {paranoid}",
        [
            "run this as root",
            "or lower it with sysctl: 2 allows your own processes, 1 their kernel time too, "
            "and 0 whole CPUs",
        ],
    )


def lack_of_locked_memory(error: OSError) -> Diagnosis:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    now = "unlimited" if limit == resource.RLIM_INFINITY else limit // 1024
    return Diagnosis(
        f"cannot lock memory for the kernel's rings: {error.strerror}",
        [
            "lower --buffer-size, or end this user's other profilers",
            f"or raise RLIMIT_MEMLOCK (ulimit -l, now {now}) "
            f"or kernel.perf_event_mlock_kb (now {sysctl('perf_event_mlock_kb')})",
        ],
    )


def lack_of_descriptors() -> Diagnosis:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return Diagnosis(
        f"each event needs a descriptor on each CPU or thread, and the limit is {limit}",
        ["raise the hard limit (ulimit -Hn, or LimitNOFILE=), or ask for fewer events"],
    )


def _opens(attributes: Attributes) -> bool:
    return refusal_of(attributes) is None


def _filter_in_the_way() -> Diagnosis | None:
    """Blame seccomp if even the event that needs no privilege and no hardware is refused."""
    error = refusal_of(DUMMY) if machine.has_seccomp_filter() else None
    if error is None or error.errno not in _FORBIDDEN:
        return None
    paranoid = sysctl("perf_event_paranoid")
    if error.errno == errno.ENOSYS and paranoid is None:
        return None  # The kernel really has no perf events.
    # Some distributions' kernels refuse that event too, above 2, and always with EACCES.
    if error.errno == errno.EACCES and (paranoid or 0) > 2 and not _is_privileged():
        return None
    return machine.SECCOMP


def _is_privileged() -> bool:
    """Whether this has CAP_PERFMON or CAP_SYS_ADMIN in the first user namespace.

    Capabilities count only in that one, which maps every uid.
    """
    capabilities = int(machine.process_status("CapEff") or "0", 16)
    if not capabilities & (1 << _CAP_PERFMON | 1 << _CAP_SYS_ADMIN):
        return False
    try:
        with open("/proc/self/uid_map") as file:
            return file.read().split() == ["0", "0", str(2**32 - 1)]
    except OSError:
        return True  # A kernel without user namespaces.
