"""Writes jobs with known samples and records, through the daemon's own writer."""

import struct
from collections import Counter

from opcore.model.frames import SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.series import SeriesKey
from opcore.model.stacks import Stacks
from opcore.store import kept
from opcore.store.job_record import JobRecord
from opcore.symboltable import SymbolTable
from opctld.jobs.meter import Measurement
from tests.support.stores import MINUTE, NOON, writing

SECOND = 10**9
RATE = 100
OWNER = 1007
# A frame is written as its function, whose image this gives.
IMAGES = {
    "/app": ("main", "solve", "setup", "step._omp_fn.0", "slow", "log_line", "reduce"),
    "/lib/libmpi.so.40": ("MPI_Allreduce", "MPI_File_write"),
    "/lib/mca_btl_vader.so": ("poll_queue",),
    "/lib/libgomp.so.1": ("GOMP_parallel", "spin"),
    "/lib/libblas.so.3": ("dgemm_",),
    "/lib/libc.so.6": ("malloc", "write", "memcpy", "strlen", "sched_yield"),
    "/lib/libhelper.so": ("help",),
    "/bin/python3": ("loop", "call", "sort", "compare"),
    "[kernel]": ("do_syscall_64", "vfs_write", "handle_mm_fault", "schedule"),
}
UNOPTIMISED = "slow"
IN_PYTHON = SymbolicFunction(Image("/run.py", "source:"), "integrate", 3), 5


class Job:
    """One job on one host. Each `run` adds CPU time in one minute's slice."""

    def __init__(self, job="7", *, cpus=4, minutes=10, start=NOON, owner=OWNER, **fields):
        self.job, self.owner, self.start, self.minutes = job, owner, start, minutes
        self.fields = {"cpus": list(range(cpus)), **fields}
        self.runs = []

    def run(self, stack, cores, minutes=None, **key):
        """`stack` is a function, or a stack of them with `;` between, the outermost first."""
        for minute in range(self.minutes) if minutes is None else minutes:
            self.runs.append((stack.split(";"), round(cores * 60 * RATE), minute, key))
        return self

    def threads(self, busy, cpus=None, *, asleep=0, waited=0):
        """Say how many threads were busy, on how many CPUs, and the shares of sleep and waiting."""
        elapsed_ns, cpu_ns = self.minutes * MINUTE, self._cpu_ns()
        ranks = {key["rank"] for *_, key in self.runs if "rank" in key}
        self.fields |= {
            "concurrency": [[busy, cpus or len(self.fields["cpus"]), elapsed_ns]],
            "busiest_thread_ns": round(elapsed_ns * (1 - asleep)),
            "seen_asleep_ns": round(elapsed_ns * asleep),
            "multithreaded_ns": elapsed_ns * (busy > len(ranks) + (not ranks)),
            "thread_cpu_ns": cpu_ns,
            "cpu_wait_ns": round(cpu_ns * waited),
        }
        return self

    def having(self, **fields):
        self.fields |= fields
        return self

    def _cpu_ns(self):
        return sum(samples for _, samples, _, _ in self.runs) * SECOND // RATE

    def record(self, host):
        times = {"start_ns": self.start, "end_ns": self.start + self.minutes * MINUTE}
        fields = {"is_running": False, "cpu_ns": self._cpu_ns(), **times} | self.fields
        return JobRecord(job=self.job, host=host, owner=self.owner, **fields)

    def counts(self, frames):
        counts = {}
        for names, samples, minute, key in self.runs:
            stack, events = [frames[name] for name in names], samples * SECOND // RATE
            histogram = Histogram([(stack[-1][1], samples, events)])
            if names[1:]:
                histogram.stacks = Stacks()
                histogram.stacks.add_stack(stack, samples, events)
            key = Key("cpu-clock", **{"app": "/app", "job": self.job} | key)
            place = SeriesKey(self.owner, stack[-1][0], self.start + minute * MINUTE, MINUTE, key)
            counts.setdefault(place, Histogram()).add(histogram)
        return counts


def ranks(*work, first=0, wait="poll_queue", **fields):
    """Return a job with a rank on each CPU, which waits for whatever it does not work."""
    job = Job(cpus=len(work), **fields)
    for rank, share in enumerate(work, first):
        job.run("solve", share, rank=rank).run(wait, 1 - share, rank=rank)
    return job.threads(len(work))


def keep_images(store):
    """Return the image and the offset of each function."""
    frames = {"integrate": IN_PYTHON}
    for number, (path, names) in enumerate(IMAGES.items()):
        table = SymbolTable(facts={"has_symtab": 1})
        for index, name in enumerate(names):
            table.append(16 * index, 16, name.encode())
        if UNOPTIMISED in names:
            table.facts["unoptimised"] = struct.pack("<Q", 16 * names.index(UNOPTIMISED))
        data = kept.compress(table.to_bytes())
        image = Image(path, f"{number:040x}", kept.store(store.root, lambda data=data: [data]))
        frames |= {name: (image, 16 * index) for index, name in enumerate(names)}
    return frames


def write_jobs(path, *jobs, host="node1", cluster=None, has_records=True, **counters):
    with writing(path) as store:
        frames = keep_images(store)
        store.writer.job_records.cluster = cluster
        store.begin(at=min(job.start for job in jobs), host=host)
        for job in jobs:
            record = job.record(host)
            store.writer.job_records.note([Measurement(record, Counter())] * has_records)
            store.flush(job.counts(frames), at=record.end_ns, **counters)
    return path
