"""The CPUs on which events can be opened."""

import contextlib
import functools

from opcore.units import parse_numbers


def online_cpu_list() -> str:
    """Return the online CPUs as the kernel lists them, such as `0-3,8`."""
    with open("/sys/devices/system/cpu/online") as file:
        return file.read().strip()


def online_cpus() -> tuple[int, ...]:
    return parse_numbers(online_cpu_list())


def nohz_full_cpus() -> tuple[int, ...]:
    """Return the CPUs whose tick stops while they run one task."""
    with contextlib.suppress(OSError), open("/sys/devices/system/cpu/nohz_full") as file:
        listed = file.read().strip()  # Some kernels write "(null)" for none.
        return parse_numbers(listed) if listed[:1].isdigit() else ()
    return ()


@functools.cache
def possible_cpus() -> int:
    """Return a number above that of any CPU that can come online."""
    with open("/sys/devices/system/cpu/possible") as file:
        return max(parse_numbers(file.read().strip())) + 1


@functools.lru_cache(maxsize=256)
def threads_a_core(cpus: frozenset[int]) -> int | None:
    """Return how many of these CPUs share each physical core, or None if they share none."""
    cores = set()
    with contextlib.suppress(OSError):
        for cpu in cpus:
            with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") as file:
                cores.add(file.read())
        return len(cpus) // len(cores) if len(cpus) >= 2 * len(cores) > 0 else None
    return None
