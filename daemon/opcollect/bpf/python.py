"""Loads the BPF programs that read Python's frames, for the daemon's own events or a user's."""

import contextlib
import ctypes
import errno
import functools
import os
import secrets
import threading
import weakref
from collections.abc import Iterable
from typing import NamedTuple

from opcollect.bpf import btf, layout, loader, syscall
from opcollect.bpf.syscall import Map, Object
from opcollect.events.event import Attributes
from opcollect.perf import probes, syscalls
from opcollect.perf.cpus import possible_cpus
from opcollect.procfs import in_pid_namespace

MAX_READERS = 1024
_FEWEST_BUCKETS, _BUCKETS_FOR_A_CPU = 128, 4


class Namespace(NamedTuple):
    """The PID namespace in which processes are listed. The initial one needs no numbers."""

    device: int = 0
    inode: int = 0

    @classmethod
    def own(cls) -> "Namespace":
        if not in_pid_namespace():
            return cls()
        status = os.stat("/proc/self/ns/pid")
        return cls(os.major(status.st_dev) << 20 | os.minor(status.st_dev), status.st_ino)


class ProcessMap(NamedTuple):
    """An array in which the drain lists the processes that run Python, by a hash with this seed."""

    array: Object
    buckets: int
    seed: int

    @classmethod
    def create(cls) -> "ProcessMap":
        buckets = max(_BUCKETS_FOR_A_CPU * possible_cpus(), _FEWEST_BUCKETS)
        array = Map(syscall.ARRAY, layout.BUCKET_SIZE, buckets, syscall.MMAPABLE)
        return cls(array, buckets, secrets.randbits(63))

    def memory(self) -> "ctypes.Array[ctypes.c_char]":
        return syscall.mapped(self.array, self.buckets * layout.BUCKET_SIZE)


class _SharedPrograms:
    """The two large programs, which are verified only once. Raises OSError."""

    def __init__(self) -> None:
        programs, self.finishes = (Map(syscall.PROGRAM_ARRAY, 4, n) for n in (2, MAX_READERS))
        self.symbols: dict[str, Object | int] = {
            "scratch": Map(syscall.ARRAY, layout.PYTHON_SCRATCH_SIZE, possible_cpus()),
            "programs": programs,
            "finishes": self.finishes,
            **btf.task_offsets(),
        }
        for index, name in enumerate(("thread", "frames")):
            program = loader.load("python", name, self.symbols)
            programs.put(index, program.descriptor)
        self._lock = threading.RLock()
        self._free = list(range(MAX_READERS))

    def take_number(self) -> int:
        with self._lock:
            if not self._free:
                raise OSError(errno.EBUSY, "too many recordings read Python's frames")
            return self._free.pop()

    def release(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self.finishes.delete(number)
        with self._lock:
            self._free.append(number)


_shared_programs = functools.cache(_SharedPrograms)


class Reader:
    """The programs for up to `events` events on each CPU. Raises OSError.

    They work for as long as this lives. Each of `beginnings` is attached to one event on every CPU.
    Given an `owner`, they read only that user's processes, whatever they are attached to.
    """

    def __init__(
        self, processes: ProcessMap, events: int, namespace: Namespace, owner: int | None = None
    ) -> None:
        shared, self._cpus = _shared_programs(), possible_cpus()
        number = shared.take_number()
        weakref.finalize(self, shared.release, number).atexit = False
        self._outputs = Map(syscall.EVENT_ARRAY, 4, events * self._cpus)
        self._next = Map(syscall.PROGRAM_ARRAY, 4, events)
        symbols: dict[str, Object | int] = {
            **shared.symbols,
            "processes": processes.array,
            "outputs": self._outputs,
            "next": self._next,
            "READER": number,
            "HAS_OWNER": owner is not None,
            "OWNER": owner or 0,
            "BUCKETS": processes.buckets,
            "SEED": processes.seed,
            "SALT": secrets.randbits(64),
            "NAMESPACE_DEVICE": namespace.device,
            "NAMESPACE_INODE": namespace.inode,
        }
        finish = loader.load("python", "finish", symbols)
        shared.finishes.put(number, finish.descriptor)
        self.beginnings = [
            loader.load("python", "begin", symbols | {"EVENT": n, "FIRST_OUTPUT": n * self._cpus})
            for n in range(events)
        ]

    def go_on_with(self, programs: Iterable[Object]) -> None:
        """Have each event's samples go to another program afterwards."""
        for event, program in enumerate(programs):
            self._next.put(event, program.descriptor)

    def open_output(self, event: int, cpu: int) -> Object:
        """Open the event through which records reach a ring, once it shares one. Raises OSError."""
        attributes = Attributes(
            *syscall.OUTPUT_EVENT,
            period=1,
            is_raw_alone=True,
            read_lost=probes.supports("read_lost"),
        )
        output = Object(syscalls.perf_event_open(attributes, -1, cpu))
        self._outputs.put(event * self._cpus + cpu, output.descriptor)
        return output
