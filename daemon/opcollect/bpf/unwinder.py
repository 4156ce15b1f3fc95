"""Loads the BPF program that walks the native stacks of a set of events."""

import contextlib
import errno
import os
from dataclasses import replace

from opcollect.bpf import layout, loader, syscall
from opcollect.bpf.syscall import Map, Object
from opcollect.bpf.tables import KernelTables
from opcollect.events.event import Attributes, Event
from opcollect.perf import syscalls
from opcollect.unwind.rules import Architecture, code_mask, column_places

_PROCESSES_FOR_A_CPU, _FEWEST_PROCESSES = 8, 256
# A record's size has 16 bits. This is what is left beside its fixed fields.
_RECORD_BYTES = 0xFFFF - 256
_LEAST_ROOM = 16 * 1024


class SharedMaps:
    """What the drain tells the program, whichever events it is attached to. Raises OSError."""

    def __init__(self) -> None:
        self.max_processes = max(_PROCESSES_FOR_A_CPU * (os.cpu_count() or 1), _FEWEST_PROCESSES)
        self.tables = KernelTables()
        self.processes = Map(syscall.HASH, layout.MAPPINGS_SIZE, self.max_processes)


def suits(event: Event) -> bool:
    """Whether the event's count tells of the samples that the kernel drops beside a program.

    A clock also runs in the modes that it does not sample.
    """
    attributes = event.attributes
    return not (event.is_clock and (attributes.exclude_user or attributes.exclude_kernel))


class BpfUnwinder:
    """The program for up to `events` events on each CPU below `cpus`. Raises OSError.

    The kernel empties the maps of programs and events when they are closed, so it has to live as
    long as the events do.
    """

    def __init__(self, shared: SharedMaps, attributes: Attributes, events: int, cpus: int) -> None:
        assert attributes.architecture is not None
        # It also copies the far end of a large frame, so it needs less than the kernel's copy.
        stack_bytes = attributes.stack_bytes * 3 // 5
        room = min(stack_bytes + layout.MOST_BESIDE_STACK, _RECORD_BYTES - 8 * attributes.max_chain)
        if room < _LEAST_ROOM:
            raise OSError(errno.E2BIG, "kernel.perf_event_max_stack leaves no room in a sample")
        self._output_keys: set[int] = set()
        self._cpus = cpus
        self._output_map = Map(syscall.EVENT_ARRAY, 4, events * cpus)
        programs = Map(syscall.PROGRAM_ARRAY, 4, 2)
        self._symbols: dict[str, Object | int] = {
            "tables": shared.tables.map,
            "processes": shared.processes,
            "scratch": Map(syscall.ARRAY, layout.SCRATCH_SIZE + room, cpus),
            "events": Map(syscall.ARRAY, layout.EVENT_STATE_SIZE, events * cpus),
            "outputs": self._output_map,
            "programs": programs,
            "IS_ARM64": attributes.architecture == Architecture.ARM64,
            "COLUMN_PLACES": int.from_bytes(column_places(attributes.architecture), "little"),
            "CODE_MASK": code_mask(attributes.architecture),
            "STACK_BYTES": stack_bytes,
            "ROOM": room,
        }
        for index, name in enumerate(("walk", "finish")):
            program = loader.load("unwind", name, self._symbols)
            programs.put(index, program.descriptor)
        self.beginnings = [self._load_beginning(event * cpus) for event in range(events)]

    def _load_beginning(self, first_event: int) -> Object:
        symbols = self._symbols | {"FIRST_EVENT": first_event}
        try:
            return loader.load("unwind", "begin", symbols | {"HAS_TASK_REGISTERS": True})
        except OSError:  # It takes Linux 5.15 with BTF. Samples in the kernel then have a copy.
            return loader.load("unwind", "begin", symbols | {"HAS_TASK_REGISTERS": False})

    def open_output(self, event: int, cpu: int, attributes: Attributes) -> Object:
        """Open the event through which samples reach a ring, once it shares one. Raises OSError."""
        kind, config = syscall.OUTPUT_EVENT
        # Its samples have the same fields up to the raw data, and the same one at the end.
        alike = replace(attributes, type=kind, config=config, config1=0, config2=0, stack_bytes=0)
        output = Object(syscalls.perf_event_open(alike, -1, cpu))
        self._output_map.put(event * self._cpus + cpu, output.descriptor)
        self._output_keys.add(event * self._cpus + cpu)
        return output

    def drop_outputs(self) -> None:
        """Let go of them, since the map would keep their rings alive."""
        while self._output_keys:
            with contextlib.suppress(OSError):
                self._output_map.delete(self._output_keys.pop())
