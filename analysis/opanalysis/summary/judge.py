"""Divides a profile into its jobs' hosts, each with its samples and its records."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from opanalysis.dataset import Dataset
from opanalysis.reports.cpu_time import multiplexed_seconds
from opanalysis.series import Series
from opanalysis.summary.costs import CostMaker, Costs, Worth, time_event
from opanalysis.summary.host import Host
from opanalysis.summary.node import NodeVerdict, judge_host
from opanalysis.summary.usage import usage_of
from opcore.model.events import is_clock
from opcore.store.job_record import JobRecord
from opcore.units import SECOND_NS

_SAME_RUN_NS = SECOND_NS // 20
_NO_COSTS = Costs([], [])


class Judged(NamedTuple):
    """One job. `records` is empty unless every host that has samples of it has one too."""

    hosts: list[Host]
    nodes: dict[str, NodeVerdict]
    records: list[JobRecord]


class Judge:
    """Judges any number of a profile's jobs, and names their code only once."""

    def __init__(self, profile: Dataset) -> None:
        self._profile = profile
        self.event = time_event(profile)
        self._maker = CostMaker(profile, self.event) if self.event else None

    def judge(self, series: Iterable[Series], records: list[JobRecord]) -> Judged:
        by_host: dict[str, list[Series]] = defaultdict(list)
        for one in series:
            by_host[one.host or ""].append(one)
        if not by_host.keys() <= {record.host for record in records}:
            records = []
        records = [self._up_to_date(record, by_host[record.host]) for record in records]
        records_by_host: dict[str, list[JobRecord]] = defaultdict(list)
        for record in records:
            records_by_host[record.host].append(record)
        hosts = [self._host(name, by_host[name], records_by_host[name]) for name in sorted(by_host)]
        nodes = {
            host.name: judge_host(host, sum(one.histogram.samples for one in by_host[host.name]))
            for host in hosts
        }
        return Judged(hosts, nodes, records)

    def _up_to_date(self, record: JobRecord, series: list[Series]) -> JobRecord:
        """Extend a record that was last written before the job's latest samples.

        It goes no further than the sampling did, since the job may have ended in any break.
        """
        if record.is_final or not series:
            return record
        sampled_ns = record.end_ns
        for span in self._profile.coverage.spans:
            # A change of rate ends one span and begins the next at once.
            if span.on.host == record.host and span.start_ns < sampled_ns + _SAME_RUN_NS:
                sampled_ns = max(sampled_ns, span.end_ns)
        end_ns = min(sampled_ns, max(one.start_ns + one.duration_ns for one in series))
        if end_ns < record.end_ns + SECOND_NS:
            return record
        return record.replace(end_ns=end_ns, cpu_ns=None, thread_cpu_ns=None)

    def _host(self, name: str, series: list[Series], records: list[JobRecord]) -> Host:
        usage = usage_of(records)
        if self._maker is None:
            return Host(name, _NO_COSTS, usage)
        event = self._maker.event
        worth = self._worth(event, series, usage.seconds("cpu_ns") if usage else 0)
        costs = self._maker.costs(series, worth) if any(worth) else _NO_COSTS
        modifiers = event.partition(":")[2]
        return Host(name, costs, usage, sees_kernel="u" not in modifiers or "k" in modifiers)

    def _worth(self, event: str, series: list[Series], counted: float) -> Worth:
        """Return how this event turns into time. The kernel has `counted` these seconds, if any."""
        if is_clock(event):
            return Worth(events_a_second=SECOND_NS)
        histograms = [one.histogram for one in series if one.key.event == event]
        cycles, coverage = sum(one.events for one in histograms), self._profile.coverage
        if not (frequency := coverage.events().get(event, {}).get("frequency")):
            return Worth(events_a_second=cycles / counted if counted else 0)
        plain = sum(one.samples for one in histograms) / frequency
        if seconds := multiplexed_seconds(event, cycles, plain, coverage.counters):
            return Worth(events_a_second=cycles / min(seconds, counted or seconds))
        return Worth(seconds_a_sample=1 / frequency)


def judge_without_samples(record: JobRecord) -> NodeVerdict:
    """Return the verdict on a host where the job has no samples, as when it only slept."""
    return judge_host(Host(record.host, _NO_COSTS, usage_of([record])), 0)
