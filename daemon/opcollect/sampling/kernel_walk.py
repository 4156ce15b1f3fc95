"""Decides whether a set of events has its stacks walked in the kernel."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from opcollect.bpf.unwinder import BpfUnwinder, SharedMaps, suits
from opcollect.drain.drain import Drain
from opcollect.perf.rings import EventSpec, Target

log = logging.getLogger(__name__)


class KernelWalk:
    """Connects BPF programs to one drain, for as long as that lives."""

    def __init__(self, drain: Drain) -> None:
        self._drain = drain
        self._shared: SharedMaps | None = None
        self._refusal: str | None = None

    def prepare(
        self, specs: list[EventSpec], targets: Sequence[Target]
    ) -> tuple[list[EventSpec], BpfUnwinder | None]:
        """Return the events as they must be opened, and their program if the kernel takes it.

        An event that follows a task is copied for each thread, with a count of its own, so the
        samples that the kernel drops could not be accounted for.
        """
        chosen = [s for s in specs if s.event.attributes.exclude_user_chain and suits(s.event)]
        if not (chosen and targets) or any(target.task > 0 for target in targets):
            return specs, None
        cpus = {target.cpu for target in targets}
        events = len(chosen) * len(targets) // len(cpus)
        try:
            shared = self._shared or SharedMaps()
            program = BpfUnwinder(shared, chosen[0].event.attributes, events, max(cpus) + 1)
        except OSError as error:
            if error.strerror != self._refusal:
                log.info("stacks are copied, as the kernel refused BPF: %s", error.strerror)
            self._refusal = error.strerror
            return specs, None
        if self._shared is None:
            self._shared = shared
            self._drain.unwinder.tables.share_with(shared.tables)
            self._drain.processes.published.use_map(shared.processes, shared.max_processes)
        return [_with_raw_data(spec) if spec in chosen else spec for spec in specs], program


def _with_raw_data(spec: EventSpec) -> EventSpec:
    attributes = replace(spec.event.attributes, sample_raw=True)
    return spec._replace(event=replace(spec.event, attributes=attributes))
