"""Decides which BPF programs a set of events gets."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from opcollect.bpf.python import Namespace, ProcessMap, Reader
from opcollect.bpf.unwinder import BpfUnwinder, SharedMaps, suits
from opcollect.drain.drain import Drain
from opcollect.perf.rings import EventSpec, Target
from opcollect.sampling.programs import Programs, PythonReader

log = logging.getLogger(__name__)

# Gets a reader from elsewhere, for so many events on each of these CPUs. It raises OSError.
Borrow = Callable[[int, list[int]], tuple[ProcessMap, PythonReader]]


class KernelWalk:
    """Connects BPF programs to one drain, for as long as that lives."""

    def __init__(self, drain: Drain, borrow: Borrow | None) -> None:
        self._drain, self._borrow = drain, borrow
        self._shared: SharedMaps | None = None
        self._processes: ProcessMap | None = None
        self._refusals: set[str] = set()

    def prepare(
        self, specs: list[EventSpec], targets: Sequence[Target], *, with_python: bool
    ) -> tuple[list[EventSpec], Programs | None]:
        """Return the events as they must be opened, and the programs that the kernel takes.

        An event that follows a task is copied for each thread, with a count of its own, so the
        samples that the kernel drops could not be accounted for. It gets no unwinder.
        """
        with_copies = [spec for spec in specs if spec.event.attributes.exclude_user_chain]
        if not (with_copies and targets):
            return specs, None
        cpus = sorted({target.cpu for target in targets})
        events = len(specs) * -(-len(targets) // len(cpus))
        chosen = [spec for spec in with_copies if suits(spec.event)]
        unwinder = python = None
        try:
            if chosen and not any(target.task > 0 for target in targets):
                unwinder = self._unwinder(chosen[0], events, cpus[-1] + 1)
        except OSError as error:
            self._tell(f"stacks are copied, as the kernel refused BPF: {error.strerror}")
        try:
            python = self._python_reader(events, cpus, unwinder) if with_python else None
        except OSError as error:
            self._tell(f"Python's frames are not read, for want of BPF: {error.strerror}")
        if unwinder:
            specs = [_with_raw_data(spec) if spec in chosen else spec for spec in specs]
        return specs, Programs(unwinder, python)

    def _unwinder(self, spec: EventSpec, events: int, cpus: int) -> BpfUnwinder:
        shared = self._shared or SharedMaps()
        unwinder = BpfUnwinder(shared, spec.event.attributes, events, cpus)
        if self._shared is None:
            self._shared = shared
            self._drain.unwinder.tables.share_with(shared.tables)
            self._drain.processes.published.use_map(shared.processes, shared.max_processes)
        return unwinder

    def _python_reader(
        self, events: int, cpus: list[int], unwinder: BpfUnwinder | None
    ) -> PythonReader:
        reader: PythonReader
        try:
            processes = self._processes or ProcessMap.create()
            reader = own = Reader(processes, events, Namespace.own())
            own.go_on_with(unwinder.beginnings if unwinder else ())
        except OSError:
            if unwinder or not self._borrow:
                raise
            processes, reader = self._borrow(events, cpus)
        if processes is not self._processes:
            self._drain.python.use_map(processes.memory(), processes.buckets, processes.seed)
            self._processes = processes
        return reader

    def _tell(self, refusal: str) -> None:
        if refusal not in self._refusals:
            log.info("%s", refusal)
        self._refusals.add(refusal)


def _with_raw_data(spec: EventSpec) -> EventSpec:
    attributes = replace(spec.event.attributes, sample_raw=True)
    return spec._replace(event=replace(spec.event, attributes=attributes))
