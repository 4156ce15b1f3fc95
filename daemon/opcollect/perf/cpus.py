"""The CPUs on which events can be opened."""

from opcore.units import parse_numbers


def online_cpu_list() -> str:
    """Return the online CPUs as the kernel lists them, such as `0-3,8`."""
    with open("/sys/devices/system/cpu/online") as file:
        return file.read().strip()


def online_cpus() -> tuple[int, ...]:
    return parse_numbers(online_cpu_list())
