"""Tries what profiling needs of the kernel and of the session directory, for `opctl doctor`.

It runs as a helper process, which a seccomp filter may kill or a dead mount may hang. The only
process that it samples is itself.
"""

import contextlib
import importlib
import mmap
import os
import resource
import select
import tempfile
from dataclasses import replace

from opcollect.events.event import DUMMY, parse_event
from opcollect.perf import probes, refusals, syscalls
from opcollect.perf.cpus import nohz_full_cpus, online_cpus
from opcore.diagnosis import installation, machine
from opcore.diagnosis.findings import Finding, Status
from opcore.errors import StoreBusy, StoreError
from opcore.helper import serve
from opcore.rlimits import raise_soft_limits
from opcore.settings import Settings
from opcore.store import owned
from opcore.store.folder import store_errors
from opcore.text import several

_KIB = 1024
_FREQUENCY = 1999
_SAMPLE_TIMEOUT_CPU_SECONDS = 0.5
# The rings of one CPU, for process records and for samples: what `record` asks for, and the
# least that it settles for.
_USUAL_RINGS = (256 * _KIB, 128 * _KIB)
_SMALLEST_RINGS = (32 * _KIB, mmap.PAGESIZE)
# Descriptors for each CPU, and further ones: to run at all, and for four events on a busy machine.
_FEWEST_DESCRIPTORS = (2, 15)
_AMPLE_DESCRIPTORS = (5, 256)


def answer(session_dir: str | None) -> list[Finding]:
    """Check a session directory or, given none, the daemon and the kernel."""
    return [check_session_dir(session_dir)] if session_dir else [check_daemon(), *check_kernel()]


def check_daemon() -> Finding:
    try:
        for module in ("opctld.main", "opctld.app"):
            importlib.import_module(module)
    except Exception as error:  # An extension left by another release can raise anything.
        message = f"a part of opctld cannot be loaded: {error}"
        return Finding("daemon", "failed", message, [installation.REINSTALL])
    return Finding("daemon", "ok", "opctld and its extensions load")


def check_kernel() -> list[Finding]:
    sampling, descriptors = check_sampling(), check_descriptors()
    if "failed" in (sampling.status, descriptors.status):
        untried = "paranoid", "pmu", "nmi-watchdog", "locked-memory"
        rest = [Finding(check, "skipped", "needs perf events that open") for check in untried]
    else:
        has_pmu = not refusals.lacks_pmu()
        rest = [check_paranoid(), check_pmu(), check_watchdog(has_pmu), check_locked_memory()]
    return [sampling, descriptors, *rest, check_kernel_addresses(), *check_isolation()]


def check_sampling() -> Finding:
    attributes = parse_event("cpu-clock:u", _FREQUENCY).attributes
    with contextlib.ExitStack() as cleanup:
        try:
            descriptor = syscalls.perf_event_open(attributes, 0, -1)
        except OSError as error:
            return refusals.explain(attributes, error).finding("perf-events", "failed")
        cleanup.callback(os.close, descriptor)
        try:
            cleanup.enter_context(_ring(descriptor, mmap.PAGESIZE))
        except OSError as error:
            return refusals.lack_of_locked_memory(error).finding("perf-events", "failed")
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        syscalls.set_enabled(descriptor, True)
        if probes.spin_until_ready(poller, _SAMPLE_TIMEOUT_CPU_SECONDS):
            return Finding("perf-events", "ok", "cpu-clock delivers samples")
    return Finding(
        "perf-events",
        "failed",
        "the kernel accepted cpu-clock, but delivered no sample",
        ["run this on a Linux kernel itself, outside any sandbox that imitates one"],
    )


def check_paranoid() -> Finding:
    lost = []
    if refusals.refusal_of(replace(DUMMY, exclude_kernel=False)):
        lost.append("kernel time")
    if not probes.may_sample_whole_cpus():
        lost.append("whole CPUs, as `opctl start` does")
    if not lost:
        return Finding("paranoid", "ok", "you may sample the kernel and whole CPUs")
    cause, cures = refusals.lack_of_privilege()
    message = f"{cause}: `opctl record` works, but you may not sample {' or '.join(lost)}"
    return Finding("paranoid", "limited", message, cures)


def check_pmu() -> Finding:
    if refusals.lacks_pmu():
        return machine.missing_pmu().finding("pmu", "limited")
    if obstacle := probes.default_event(_FREQUENCY).note:
        return Finding("pmu", "limited", obstacle, machine.pmu_cures())
    return Finding("pmu", "ok", "cycles delivers samples")


def check_watchdog(has_pmu: bool) -> Finding:
    if not refusals.sysctl("nmi_watchdog"):
        return Finding("nmi-watchdog", "ok", "it is off")
    if not has_pmu:
        return Finding("nmi-watchdog", "ok", "it is on, but there is no counter for it to hold")
    return Finding(
        "nmi-watchdog",
        "limited",
        "the NMI watchdog holds a counter on each CPU, so events are multiplexed sooner",
        ["while you measure, run: sysctl kernel.nmi_watchdog=0"],
    )


def check_isolation() -> list[Finding]:
    """Say what sampling costs the CPUs that nohz_full isolates, if there are any."""
    isolated = set(nohz_full_cpus())
    if not isolated:
        return []
    others = ",".join(str(cpu) for cpu in online_cpus() if cpu not in isolated)
    message = (
        f"nohz_full isolates {several(len(isolated), 'CPU')}. The default event, cpu-clock, leaves "
        "the tick off there, but each sample is an interrupt: --frequency of them a second "
        f"({Settings().frequency} by default). Any other event without a period turns the tick "
        "back on for all isolated CPUs"
    )
    cures = [
        f"to spare them every sample, give --cpu {others}; or lower --frequency",
        "give other events a period, as in --event cycles:50000000",
    ]
    return [Finding("nohz-full", "limited", message, cures)]


def check_locked_memory() -> Finding:
    if error := _refusal_of_rings(_USUAL_RINGS):
        if _refusal_of_rings(_SMALLEST_RINGS):
            return refusals.lack_of_locked_memory(error).finding("locked-memory", "failed")
        message = "only small rings can be locked in memory, so samples may be lost"
        cures = refusals.lack_of_locked_memory(error).cures
        return Finding("locked-memory", "limited", message, cures)
    size = sum(_USUAL_RINGS) // _KIB
    return Finding("locked-memory", "ok", f"{size} KiB of rings can be locked for each CPU")


def check_descriptors() -> Finding:
    cpus = len(online_cpus())
    needs: dict[Status, tuple[int, int]] = {
        "failed": _FEWEST_DESCRIPTORS,
        "limited": _AMPLE_DESCRIPTORS,
    }
    for status, (each, besides) in needs.items():
        if not _can_open(each * cpus + besides):
            return refusals.lack_of_descriptors().finding("descriptors", status)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return Finding("descriptors", "ok", f"the limit of {limit:,} is ample")


def check_kernel_addresses() -> Finding:
    try:
        with open("/proc/kallsyms", "rb") as symbols:
            if any(line.partition(b" ")[0].strip(b"0") for line in symbols):
                return Finding("kptr-restrict", "ok", "/proc/kallsyms shows addresses")
    except OSError as error:
        message = f"kernel functions get no names: /proc/kallsyms: {error.strerror}"
        cure = "use a kernel built with CONFIG_KALLSYMS, and do not mask that file"
        return Finding("kptr-restrict", "limited", message, [cure])
    restriction = refusals.sysctl("kptr_restrict")
    cure = "run this as root, with CAP_SYSLOG"
    if restriction == 2:
        cure = f"run: sysctl kernel.kptr_restrict=1, and then {cure}"
    else:
        cure += ", or run: sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1"
    return Finding(
        "kptr-restrict",
        "limited",
        "kernel functions get no names, since /proc/kallsyms hides their addresses from you "
        f"(kernel.kptr_restrict is {restriction})",
        [cure],
    )


def check_session_dir(path: str) -> Finding:
    """Lock the directory and write to it, as the daemon would. A missing one is not created."""
    existing = path
    while _is_absent(existing):
        existing = os.path.dirname(existing)
    tried = path if existing == path else os.path.join(existing, f".opctl-doctor-{os.getpid()}")
    state = "can be used" if tried == path else "can be created"
    try:
        try:
            with owned.own(tried) as root:
                if tried != path:
                    for name in root.names():
                        root.remove(name)
                    os.rmdir(tried)
        except StoreBusy:
            state = "is in use by a running opctl"
        with store_errors("write to", path), tempfile.TemporaryFile(dir=existing) as file:
            os.write(file.fileno(), bytes(mmap.PAGESIZE))
            os.fsync(file.fileno())
    except StoreError as error:
        cures = [error.hint.replace(tried, path)] if error.hint else []
        return Finding("session-dir", "failed", error.message.replace(tried, path), cures)
    return Finding("session-dir", "ok", f"{path} {state}")


def _is_absent(path: str) -> bool:
    """Whether nothing has this path. Any other failure to look it up is left for the check."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _ring(descriptor: int, size: int) -> mmap.mmap:
    return mmap.mmap(descriptor, mmap.PAGESIZE + max(size, mmap.PAGESIZE))


def _refusal_of_rings(sizes: tuple[int, ...]) -> OSError | None:
    with contextlib.ExitStack() as cleanup:
        for size in sizes * len(online_cpus()):
            descriptor = syscalls.perf_event_open(DUMMY, 0, -1)
            try:
                cleanup.enter_context(_ring(descriptor, size))  # It keeps its own descriptor.
            except OSError as error:
                return error
            finally:
                os.close(descriptor)
    return None


def _can_open(count: int) -> bool:
    with contextlib.ExitStack() as cleanup:
        try:
            for _ in range(count):
                cleanup.callback(os.close, os.dup(0))
        except OSError:
            return False
    return True


if __name__ == "__main__":
    raise_soft_limits(resource.RLIMIT_NOFILE)  # As the daemon does.
    serve(answer)
