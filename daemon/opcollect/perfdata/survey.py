"""A first pass over the records, for all that must be known before one can be replayed."""

import itertools
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from opcollect import jitdump
from opcollect.perfdata import header as sections
from opcollect.perfdata import processes
from opcollect.perfdata.events import SAMPLE_ANY_ID
from opcollect.perfdata.header import Header, Unsupported
from opcollect.perfdata.lifetimes import Lifetimes
from opcollect.perfdata.limits import Expansion
from opcollect.perfdata.processes import File, Mapping, Record
from opcollect.perfdata.records import Decoder
from opcollect.perfdata.stream import Stream

NEVER = 2**64 - 1
_MAX_SPAN_NS = 10 * 365 * 86400 * 10**9
_FILTERED_BY_BPF = 1 << 15
_ANONYMOUS = (b"//anon", b"[", b"/dev/zero", b"/anon_hugepage", b"/memfd:", b"/SYSV")


@dataclass
class Survey:
    """What the first pass has learnt.

    For each stream, `watermarks` has the earliest time from each of its runs to its end. They say
    exactly how far the file is out of order, which perf's marks of rounds only bound, and some
    files lack. `versions` has the files that were mapped under each name, each with the time of
    its first mapping.
    """

    samples: int = 0
    digest: int = 0
    first_time: int = NEVER
    last_time: int = 0
    watermarks: list[list[int]] = field(default_factory=list)
    counters: Counter[str] = field(default_factory=Counter)
    versions: dict[bytes, dict[File, int]] = field(default_factory=lambda: defaultdict(dict))
    lifetimes: Lifetimes = field(default_factory=Lifetimes)
    # The processes that mapped anonymous code, as a JIT compiler does, and when each last did.
    jit_pids: dict[int, int] = field(default_factory=dict)
    # By pid, the jitdumps that it mapped and that have its number, each with the time.
    jitdumps: dict[int, list[tuple[int, File]]] = field(default_factory=lambda: defaultdict(list))
    kernel_mappings: set[Mapping] = field(default_factory=set)
    # Those that were running at the start, and had no mappings.
    kernel_threads: set[int] = field(default_factory=set)
    has_build_ids: bool = False


def take_survey(header: Header, streams: list[Stream], expansion: Expansion | None) -> Survey:
    """Read every stream once. This also completes the header, from perf's own records."""
    survey = Survey()
    for stream in streams:
        _add_stream(survey, header, stream.runs(header.add_record, expansion))
    header.finish()
    survey.lifetimes.finish()
    if not survey.samples:
        raise _why_empty(header)
    if survey.last_time - survey.first_time > _MAX_SPAN_NS or survey.last_time >> 62:
        raise ValueError("its records have impossible times")
    return survey


def _add_stream(survey: Survey, header: Header, runs: Iterator[bytes]) -> None:
    decoder, described, earliest = None, 0, []
    for run in runs:
        if decoder is None:
            _check_events(header)
            decoder, described = Decoder(header.events, None), len(header.events)
            survey.has_build_ids = any(e.attributes.maps_build_ids for e in header.events)
        for record in decoder.decode(run):
            _add_record(survey, record)
        earliest.append(decoder.earliest)
    survey.watermarks.append([*itertools.accumulate(reversed(earliest), min, initial=NEVER)][::-1])
    if decoder is None:
        return
    if described != len(header.events):
        raise ValueError("an event is described after its samples")
    survey.samples += decoder.samples
    survey.digest = (survey.digest + decoder.digest) & NEVER
    survey.first_time = min(survey.first_time, decoder.first_time)
    survey.last_time = max(survey.last_time, decoder.last_time)
    survey.counters["strays"] += decoder.strays
    survey.counters["off_cpu_totals"] += decoder.off_cpu_totals


def _check_events(header: Header) -> None:
    if not header.events:
        raise ValueError("it describes no event")
    if sections.STAT in header.features:
        raise _why_empty(header)
    if header.events[1:] and not all(
        e.attributes.sample_type & SAMPLE_ANY_ID for e in header.events
    ):
        raise ValueError("its samples do not say which of its events they are of")


def _add_record(survey: Survey, record: Record) -> None:
    time, kind, flags, body = record
    if kind in (processes.MMAP, processes.MMAP2):
        mapping = processes.code_mapping(kind, flags, body, has_build_ids=survey.has_build_ids)
        if mapping and mapping.mode == processes.KERNEL_MODE:
            survey.kernel_mappings.add(mapping)
        elif mapping and mapping.mode == processes.USER_MODE:
            _add_user_mapping(survey, mapping, time)
    elif kind in (processes.COMM, processes.FORK, processes.EXIT) and time:
        survey.lifetimes.add(record)
    elif kind == processes.COMM:
        pid, tid = struct.unpack_from("=II", body)
        # The command that perf starts is announced so too, before its exec.
        if pid == tid and not body[8:].startswith(b"perf"):
            survey.kernel_threads.add(pid)
    elif kind == processes.LOST:
        survey.counters["lost"] += struct.unpack_from("=8xQ", body)[0]
    elif kind == processes.LOST_SAMPLES and not flags & _FILTERED_BY_BPF:
        # With no time it is perf's closing total, which takes in what LOST records have told.
        name = "lost_by_hardware" if time else "lost_in_all"
        survey.counters[name] += struct.unpack_from("=Q", body)[0]
    elif kind == processes.THROTTLE:
        survey.counters["throttles"] += 1
    elif kind == processes.DEFERRED_CHAIN:
        survey.counters["deferred_chains"] += 1


def _add_user_mapping(survey: Survey, mapping: Mapping, time: int) -> None:
    file = mapping.file
    versions = survey.versions[file.name]
    versions[file] = min(versions.get(file, time), time)
    if not time:
        survey.kernel_threads.discard(mapping.pid)
    if file.name == b"[vdso]":
        if time:
            survey.lifetimes.add_vdso(mapping.pid, time)
    elif file.name.startswith(_ANONYMOUS):
        survey.jit_pids[mapping.pid] = max(survey.jit_pids.get(mapping.pid, 0), time)
    elif jitdump.pid_in_name(file.name) == mapping.pid:
        survey.jitdumps[mapping.pid].append((time, file))


def _why_empty(header: Header) -> Unsupported:
    if sections.STAT in header.features:
        return Unsupported("holds the counts of `perf stat`, and no samples", "use `perf record`")
    if sections.AUXTRACE in header.features:
        return Unsupported(
            "holds a hardware trace, and no samples",
            "make samples of it first, with `perf inject --itrace=i100us --strip`",
        )
    return Unsupported("holds no samples", "record for longer, or at a higher frequency")
