"""Attaches the BPF programs to each event of a set: that for Python, and then the unwinder."""

import logging
from collections import Counter, defaultdict
from typing import Protocol

from opcollect.bpf.syscall import Object
from opcollect.bpf.unwinder import BpfUnwinder
from opcollect.events.event import Attributes
from opcollect.perf import syscalls

log = logging.getLogger(__name__)


class PythonReader(Protocol):
    """A `bpf.python.Reader`, of this daemon or of the service."""

    beginnings: list[Object]

    def open_output(self, event: int, cpu: int) -> Object: ...


class Programs:
    """The events of each CPU are numbered in the order in which they are attached."""

    def __init__(self, unwinder: BpfUnwinder | None, python: PythonReader | None) -> None:
        self._unwinder, self._python = unwinder, python
        self._attached: Counter[int] = Counter()  # by CPU
        self._outputs: dict[int, list[Object]] = defaultdict(list)

    def attach(self, descriptor: int, cpu: int, attributes: Attributes) -> None:
        """Attach them to an event that has its ring. If that fails, its samples have copies."""
        event = self._attached[cpu]
        self._attached[cpu] += 1
        outputs, first = self._outputs[descriptor], None
        try:
            if self._unwinder and attributes.sample_raw:
                outputs.append(self._unwinder.open_output(event, cpu, attributes))
                first = self._unwinder.beginnings[event]
            if self._python:
                outputs.append(self._python.open_output(event, cpu))
                first = self._python.beginnings[event]
            for output in outputs:
                syscalls.share_ring(output.descriptor, descriptor)
                syscalls.set_enabled(output.descriptor, True)
            if first:
                syscalls.attach_program(descriptor, first.descriptor)
        except OSError as error:
            log.warning("stacks on CPU %d are copied, as BPF was refused: %s", cpu, error.strerror)

    def outputs_of(self, descriptor: int) -> list[int]:
        return [output.descriptor for output in self._outputs.get(descriptor, ())]

    def detach_all(self) -> None:
        """Let go of the events, which have been closed."""
        if self._unwinder:
            self._unwinder.drop_outputs()
        self._attached.clear()
        self._outputs.clear()
