"""Which CPUs a recording has rings on, and how it learns that its command has gone to another."""

import errno
import fcntl
import os
import resource
import struct
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from opcollect.events.event import parse_event
from opcollect.perf import probes, refusals, syscalls

_TRIPWIRE = "task-clock:200000"
_USUAL_MLOCK_KB = 516


class Affinity:
    """Watches for a command to run on a CPU that has no rings.

    Rings are opened on `cpus`. Each other CPU has a clock that counts the command's time there.
    Such a clock needs no ring, and raises SIGIO when it overflows, so nothing has to poll fast.
    """

    def __init__(self, pid: int, cpus: Iterable[int], online: Iterable[int]) -> None:
        self.cpus = set(cpus)
        self._clocks: dict[int, int] = {}  # by CPU
        self._given_up: set[int] = set()
        self._missed_ns: dict[int, int] = {}
        event = probes.as_permitted(parse_event(_TRIPWIRE, 0))
        attributes = replace(event.attributes, inherit=True, enable_on_exec=True)
        for cpu in set(online) - self.cpus:
            try:
                self._clocks[cpu] = clock = syscalls.perf_event_open(attributes, pid, cpu)
            except OSError as error:
                if error.errno == errno.ENODEV:  # It has just gone offline.
                    continue
                raise refusals.event_refused(event.name, attributes, error) from error
            fcntl.fcntl(clock, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(clock, fcntl.F_SETFL, os.O_ASYNC)

    def visited(self) -> dict[int, int]:
        """Return the CPUs that the command has newly run on, with its nanoseconds on each."""
        times = ((cpu, _read(self._clocks[cpu])) for cpu in self._clocks.keys() - self._given_up)
        return {cpu: time_ns for cpu, time_ns in times if time_ns}

    def add(self, cpu: int) -> None:
        """Note that the CPU has its rings now."""
        clock = self._clocks.pop(cpu)
        self._missed_ns[cpu] = _read(clock)
        self.cpus.add(cpu)
        os.close(clock)

    def give_up(self, cpu: int) -> None:
        """Note that the CPU cannot have rings. Its clock goes on counting what is missed."""
        fcntl.fcntl(self._clocks[cpu], fcntl.F_SETFL, 0)
        self._given_up.add(cpu)

    def missed(self) -> dict[str, Any] | None:
        """Return the command's time on CPUs that had no rings, as the journal has it."""
        times = self._missed_ns | {cpu: _read(clock) for cpu, clock in self._clocks.items()}
        cpus = sorted(cpu for cpu, time_ns in times.items() if time_ns)
        missed = {"cpus": cpus, "cpu_ns": sum(times.values()), "lacks_memory": bool(self._given_up)}
        return missed if cpus else None


def share_of_locked_memory(ranks: int | None) -> int:
    """Return the bytes of rings that each of this many processes of one user can have.

    The kernel first draws on an allowance that they all share, and then on each one's own limit.
    """
    allowance, own = _lockable_bytes()
    return max(allowance // (ranks or os.cpu_count() or 1), own)


def locked_memory_per_cpu() -> int | None:
    """Return the bytes of rings that a lone process can have on each CPU, or None for no limit."""
    if os.geteuid() == 0 or (refusals.sysctl("perf_event_paranoid") or 0) < 0:
        return None
    return sum(_lockable_bytes()) // (os.cpu_count() or 1)


def _lockable_bytes() -> tuple[int, int]:
    """Return the user's allowance, and the limit of this process."""
    per_cpu = (refusals.sysctl("perf_event_mlock_kb") or _USUAL_MLOCK_KB) * 1024
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    return per_cpu * (os.cpu_count() or 1), 1 << 40 if limit == resource.RLIM_INFINITY else limit


def _read(clock: int) -> int:
    return int(struct.unpack_from("Q", os.read(clock, 16))[0])
