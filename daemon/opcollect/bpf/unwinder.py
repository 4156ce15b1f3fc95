"""Loads the BPF program for a set of events, and attaches it to each."""

import contextlib
import errno
import logging
import os
from collections import Counter
from dataclasses import replace

from opcollect.bpf import layout, loader, syscall
from opcollect.bpf.syscall import Map, Object
from opcollect.bpf.tables import KernelTables
from opcollect.events.event import SOFTWARE, Attributes, Event
from opcollect.perf import syscalls
from opcollect.unwind.rules import Architecture, code_mask, column_places

log = logging.getLogger(__name__)

_BPF_OUTPUT = 10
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
        self.outputs: dict[int, int] = {}
        self._attached: Counter[int] = Counter()  # by CPU
        self._cpus = cpus
        self._output_map = Map(syscall.EVENT_ARRAY, 4, events * cpus)
        programs = Map(syscall.PROGRAM_ARRAY, 4, 2)
        self._symbols: dict[str, Map | int] = {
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
            program = loader.load(name, self._symbols)
            programs.put(index, program.descriptor)
        self._beginnings = [self._load_beginning(event * cpus) for event in range(events)]

    def _load_beginning(self, first_event: int) -> Object:
        symbols = self._symbols | {"FIRST_EVENT": first_event}
        try:
            return loader.load("begin", symbols | {"HAS_TASK_REGISTERS": True})
        except OSError:  # It takes Linux 5.15 with BTF. Samples in the kernel then have a copy.
            return loader.load("begin", symbols | {"HAS_TASK_REGISTERS": False})

    def attach(self, descriptor: int, cpu: int, attributes: Attributes) -> None:
        """Take over the samples of an event that has its ring. If that fails, they have copies."""
        if not attributes.sample_raw:
            return
        event = self._attached[cpu]
        self._attached[cpu] += 1
        # Its samples have the same fields up to the raw data, and the same one at the end.
        alike = replace(attributes, config1=0, config2=0, stack_bytes=0)
        try:
            output = syscalls.perf_event_open(
                replace(alike, type=SOFTWARE, config=_BPF_OUTPUT), -1, cpu
            )
            self.outputs[descriptor] = output
            syscalls.share_ring(output, descriptor)
            syscalls.set_enabled(output, True)
            self._output_map.put(event * self._cpus + cpu, output)
            syscalls.attach_program(descriptor, self._beginnings[event].descriptor)
        except OSError as error:
            log.warning("stacks on CPU %d are copied, as BPF was refused: %s", cpu, error.strerror)

    def detach_all(self) -> None:
        """Let go of the events, which have been closed. The map would keep their rings alive."""
        for cpu, count in self._attached.items():
            for event in range(count):
                with contextlib.suppress(OSError):
                    self._output_map.delete(event * self._cpus + cpu)
        self._attached.clear()
        while self.outputs:
            os.close(self.outputs.popitem()[1])
