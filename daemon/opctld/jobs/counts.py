"""Adds the counted cycles and instructions of each job to its measurements."""

from collections import Counter
from collections.abc import Mapping

from opcore.metrics import events_of, ratios_among
from opctld.jobs.meter import Measurement

_Totals = Mapping[str, Mapping[str, int]]


class JobCounts:
    """The counters' totals go by job ID, and start afresh when other events are counted.

    So each run gets what they have gained while it was the latest of its ID.
    """

    def __init__(self) -> None:
        self._before: dict[str, Counter[str]] = {}
        self._runs: dict[tuple[str | None, int], Counter[str]] = {}

    def added_to(self, measurements: list[Measurement], totals: _Totals) -> list[Measurement]:
        runs = [(one.record.job, one.record.start_ns) for one in measurements]
        self._runs = {run: self._runs.get(run, Counter()) for run in runs}
        latest = {job: self._runs[job, start_ns] for job, start_ns in runs if job}
        before, self._before = self._before, {job: _pair_in(totals[job]) for job in totals}
        for job in latest.keys() & self._before.keys():
            now, earlier = self._before[job], before.get(job, Counter())
            # A scaled total may fall a little. One that has been started afresh falls far.
            is_afresh = 2 * now.total() < earlier.total()
            latest[job].update({n: now[n] - (0 if is_afresh else earlier[n]) for n in now})
        return [
            one._replace(record=one.record.replace(**+self._runs[run])) if self._runs[run] else one
            for one, run in zip(measurements, runs, strict=True)
        ]


def _pair_in(totals: Mapping[str, int]) -> Counter[str]:
    """Return the two totals that give the IPC, if both were counted in the same mode."""
    for numerator, metric, denominator in ratios_among(tuple(totals)):
        if metric == "ipc":
            pair = totals[numerator], totals[denominator]
            return Counter(dict(zip(events_of(metric), pair, strict=True)))
    return Counter()
