"""Finds the addresses of JIT code in pending counts, and knows between which times they ran."""

from collections.abc import Iterable

from opcore.model.histogram import Histogram
from opcore.model.images import ImageKind
from opcore.model.jit_callers import caller_addresses, has_jit_frames
from opcore.model.keys import Process
from opcore.model.series import Counts, SeriesKey
from opctld.flush.unidentified import Counted
from opctld.resolve.jit import JitNames


class JitCounts:
    """A jitdump dates its code more finely than a time slice does, so the batches are dated too."""

    def __init__(self) -> None:
        self._spans: dict[Process, tuple[int, int]] = {}
        self._drained_ns = 0
        self._batch = 0, 0

    def begin_batch(self, drained_ns: int, sealed_ns: int, pending: list[Counted]) -> None:
        """Begin on counts that have all samples up to `drained_ns`, and none after `sealed_ns`."""
        self._batch, self._drained_ns = (self._drained_ns, sealed_ns), drained_ns
        waiting = jit_processes(pending) if self._spans else ()
        self._spans = {process: self._spans[process] for process in waiting}

    def note(self, series_key: SeriesKey, histogram: Histogram) -> None:
        if process := _jit_process(series_key, histogram):
            self._spans[process] = self._spans.get(process, self._batch)[0], self._batch[1]

    def ask_for_names(self, counts: Counts, jit: JitNames) -> None:
        for series_key, histogram in counts.items():
            process = _jit_process(series_key, histogram)
            if process and series_key.owner is not None:
                addresses = caller_addresses(histogram.stacks)
                if series_key.image.kind is ImageKind.JIT:
                    addresses.update(address for address, _, _ in histogram.items())
                span = self._spans[process]
                jit.sampled(series_key.owner, *process, series_key.image, addresses, span)


def jit_processes(counts: Iterable[Counted]) -> set[Process]:
    """Return the processes of those counts that have a frame in JIT code."""
    return {process for one in counts if (process := _jit_process(*one))}


def _jit_process(series_key: SeriesKey, histogram: Histogram) -> tuple[int, int] | None:
    key = series_key.key
    if (
        key.pid
        and key.process_start_ns
        and (series_key.image.kind is ImageKind.JIT or has_jit_frames(histogram.stacks))
    ):
        return key.pid, key.process_start_ns
    return None
