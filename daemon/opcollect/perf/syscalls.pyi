import mmap
from collections.abc import Sequence

from opcollect.events.event import Attributes

def perf_event_open(
    attributes: Attributes, pid: int, cpu: int, pid_is_cgroup: bool = False, leader: int = -1
) -> int:
    """Open an event, disabled. With no period or frequency it counts, and reads with times."""

def set_enabled(descriptor: int, enabled: bool) -> None: ...
def set_period(descriptor: int, period: int) -> None:
    """Begin a new period now. What has passed of the present one is forgotten."""

def share_ring(descriptor: int, owner: int) -> None:
    """Have an event write to the ring of another on the same CPU."""

def attach_program(descriptor: int, program: int) -> None:
    """Have a BPF program decide on each of an event's samples."""

def open_file_system(kind: bytes) -> int:
    """Return a descriptor of its root folder, read-only and mounted nowhere. Needs Linux 5.2."""

def attach_socket_filter(descriptor: int, program: bytes) -> None:
    """Attach classic BPF instructions to a socket."""

def set_thread_file_identity(uid: int, gid: int, groups: Sequence[int]) -> None:
    """Make the calling thread, and no other, open files as this user."""

def forbid_new_privileges_and_tracing() -> None: ...
def start_writeback(descriptor: int) -> None:
    """Start writing the file out, ahead of a sync. That sync reports any error."""

def inotify_open() -> int:
    """Return a new inotify descriptor, which does not block."""

def inotify_watch(descriptor: int, path: bytes, mask: int) -> int:
    """Add or replace the watch of a path, and return its number."""

def inotify_unwatch(descriptor: int, watch: int) -> None:
    """Remove a watch, unless the kernel already has."""

def keep_heap_small() -> None:
    """Have all threads share one arena, and free() give large blocks back to the kernel.

    glibc otherwise raises its threshold to the largest block freed so far, and each thread's
    arena then keeps megabytes that it needed once.
    """

def address_of(memory: mmap.mmap) -> int: ...
