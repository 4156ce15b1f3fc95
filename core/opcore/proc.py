"""The few facts from /proc that clients need too. `opcollect.procfs` reads the rest."""

from typing import NamedTuple


class Credentials(NamedTuple):
    """The IDs by which the kernel decides which files a process may open."""

    uid: int
    gid: int
    groups: tuple[int, ...] = ()


def credentials(pid: int) -> Credentials:
    """Return a process's own, which need no name service. Raises OSError once it has ended."""
    fields = status_fields(pid)
    uid, gid = (int(fields[name][3]) for name in (b"Uid", b"Gid"))  # Those for the file system.
    return Credentials(uid, gid, tuple(map(int, fields[b"Groups"])))


def status_fields(pid: int) -> dict[bytes, list[bytes]]:
    """Return the words of each line of /proc/PID/status, by the line's name."""
    with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
        lines = (line.partition(b":") for line in file.read().split(b"\n"))
    return {name: value.split() for name, _, value in lines}


def environment(pid: int) -> bytes | None:
    """Return the start of a process's environment, or None in the middle of an exec.

    This can hang, while the process waits on a dead mount.
    """
    with open(f"/proc/{pid}/environ", "rb") as file:
        if found := file.read(2 << 20):
            return found
    # An exec since the open leaves the file empty too. It sets the start of the code last.
    fields = stat_fields(pid)
    return b"" if int(fields[23]) and int(fields[47]) == int(fields[48]) > 0 else None


def stat_fields(pid: int | str) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the name, which may itself hold anything."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].split()


def is_zombie(pid: int) -> bool:
    """Whether a process's main thread has ended. Others may not have."""
    try:
        return stat_fields(pid)[0] == b"Z"
    except OSError:
        return False


def start_ticks(pid: int) -> bytes | None:
    """Return the start time, which tells a reused pid, or None once the last thread has ended."""
    try:
        fields = stat_fields(pid)
    except OSError:
        return None
    state, threads, start_time = fields[0], fields[17], fields[19]
    return None if state == b"Z" and int(threads) <= 1 else start_time


def io_counters(pid: int | str) -> dict[str, int]:
    """Return the calls and bytes of `read`, `write` and their like, with reaped children's."""
    with open(f"/proc/{pid}/io", "rb", buffering=0) as file:
        numbers = map(int, file.read().split()[1:8:2])
    names = "read_bytes", "write_bytes", "read_calls", "write_calls"
    return dict(zip(names, numbers, strict=True))


def boot_id() -> str | None:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return None
