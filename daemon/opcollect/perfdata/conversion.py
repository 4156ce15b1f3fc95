"""Converts a perf.data file into counts for a Sink, and warnings for the user."""

import contextlib
import os
import re
import struct
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from opcollect.drain.drain import Drain
from opcollect.perfdata import events, limits
from opcollect.perfdata.builds import Builds
from opcollect.perfdata.collector import Collector
from opcollect.perfdata.header import AUXTRACE, FOLDER, Header, Truncated, Unsupported
from opcollect.perfdata.jit_names import JitNames
from opcollect.perfdata.kernel import Kernel
from opcollect.perfdata.origin import Origin
from opcollect.perfdata.overwrites import Overwrites
from opcollect.perfdata.processes import Translator
from opcollect.perfdata.replay import Replay
from opcollect.perfdata.sink import SessionFacts, Sink
from opcollect.perfdata.stream import Stream
from opcollect.perfdata.survey import Survey, take_survey
from opcollect.unwind.rules import Architecture
from opcore.errors import OpctlError, UsageError
from opcore.model.images import Image, ImageKind
from opcore.units import SECOND_NS

_ARCHITECTURES = {"x86_64": Architecture.X86_64, "aarch64": Architecture.ARM64}
_SLICE_SECONDS = (1, 10, 60, 600, 3600)
_MAX_SLICES = 600
_COPY_AGAIN = "copy or record it again; `perf record` must end by itself, or by SIGINT"


class Request(NamedTuple):
    """What to convert. `root` and `cache` are as in Origin.

    `label` is what the user called the file, which `is_spooled` if it came through a pipe.
    """

    path: str
    label: str
    separate: list[str]
    root: str | None = None
    cache: str | None = None
    is_spooled: bool = False
    has_limits: bool = True


class Outcome(NamedTuple):
    """`fingerprint` is equal for the same samples, however they are ordered or compressed."""

    fingerprint: str
    warnings: list[str]


def convert(request: Request, sink: Sink) -> Outcome:
    """Replay the file into the sink. Raises OpctlError."""
    with _explained(request.label), contextlib.ExitStack() as stack:
        is_folder = os.path.isdir(request.path)
        path = f"{request.path}/data" if is_folder else request.path
        file = stack.enter_context(open(path, "rb", buffering=0))
        header = Header.read(file)
        streams = [Stream(file, header.data)]
        if FOLDER in header.features:
            streams += (_whole(stack.enter_context(open(p, "rb", 0))) for p in _parts_beside(path))
        survey = take_survey(header, streams, limits.Expansion() if request.has_limits else None)
        origin = Origin(
            header,
            survey,
            file.fileno(),
            is_spooled=request.is_spooled,
            root=request.root,
            cache=request.cache,
        )
        jit_names = JitNames(header, origin, survey)
        jit_names.perf_maps.find_rewritten(header, streams)
        samples = _replay(request, header, streams, survey, origin, jit_names, sink)
    warnings = list(_warnings(header, survey, jit_names, samples))
    return Outcome(f"perf:{survey.samples}:{survey.digest:016x}", warnings)


@contextlib.contextmanager
def _explained(label: str) -> Iterator[None]:
    try:
        yield
    except Truncated as error:
        raise OpctlError(f"{label} is truncated: {error}", _COPY_AGAIN) from error
    except Unsupported as error:
        raise OpctlError(f"{label} {error.args[0]}", error.args[1]) from error
    except MemoryError:
        raise OpctlError(f"{label} is refused: {limits.MEMORY_CAUSE}", limits.MEMORY_CURE) from None
    except struct.error as error:
        message = f"{label} is damaged: a record or a section is too short"
        raise OpctlError(message, _COPY_AGAIN) from error
    except ValueError as error:
        raise OpctlError(f"{label} is damaged: {error}", _COPY_AGAIN) from error
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise OpctlError(
            f"cannot import {label}: {place}{error.strerror}",
            hint="check that you may read it, and that $TMPDIR has room",
        ) from error


def _parts_beside(path: str) -> list[str]:
    """Return the files in which `perf record --threads` has left each thread's records."""
    folder = os.path.dirname(path)
    count = sum(bool(re.fullmatch(r"data\.\d+", name)) for name in os.listdir(folder))
    return [f"{folder}/data.{number}" for number in range(count)]


def _whole(file: BinaryIO) -> Stream:
    return Stream(file, range(file.seek(0, os.SEEK_END)))


def _replay(
    request: Request,
    header: Header,
    streams: list[Stream],
    survey: Survey,
    origin: Origin,
    jit_names: JitNames,
    sink: Sink,
) -> Counter[Image]:
    """Run the second pass, finish the sink, and return the number of samples of each image."""
    sampled = [event.attributes.sample_type for event in header.events if not event.is_dummy]
    by_cpu = "cpu" in request.separate
    if by_cpu and not all(fields & events.SAMPLE_CPU for fields in sampled):
        raise UsageError(
            f"--separate cpu: the samples of {request.label} do not say which CPU took them",
            hint="record with `perf record --sample-cpu`",
        )
    unwinds = any(fields & events.SAMPLE_STACK for fields in sampled)
    has_chains = any(fields & events.SAMPLE_CHAIN for fields in sampled)
    seconds = (origin.end_ns - origin.start_ns) // SECOND_NS
    slice_seconds = next((n for n in _SLICE_SECONDS if seconds <= n * _MAX_SLICES), 86400)

    drain = Drain()
    drain.samples.configure(separate=request.separate, slice_ns=slice_seconds * SECOND_NS)
    kernel = Kernel(header, survey, origin, sink)
    kernel.lay_out(drain.kernel)
    translator = Translator(
        survey.lifetimes.unmarked_execs,
        survey.kernel_threads,
        has_build_ids=survey.has_build_ids,
        names_threads="thread" in request.separate,
    )
    overwrites = Overwrites(survey, origin, translator.programs)
    builds = Builds(header, survey, origin, overwrites, sink, unwinds=unwinds)
    names = events.names_of(header.events)
    collector = Collector(drain, translator.files, builds, kernel, jit_names, origin, sink, names)
    flushes = list(jit_names.perf_maps.rewritten.values())
    replay = Replay(drain, translator, collector, survey, origin.shift, flushes)
    replay.run(header, streams, _ARCHITECTURES.get(header.machine), by_cpu=by_cpu)

    counters = drain.counters() | drain.unwinder.counters() | _losses(survey.counters)
    del counters["received"], counters["accepted"]
    counters["unknown_file_gone"] = _unidentified(collector.samples).total()
    described = zip(header.events, names, strict=True)
    facts = SessionFacts(
        origin.start_ns,
        origin.end_ns,
        host=header.host or "unknown",
        kernel=header.release,
        machine=header.machine,
        events=[event.describe(name) for event, name in described if not event.is_dummy],
        callgraph="dwarf" if unwinds else "fp" if has_chains else "none",
        counters={name: min(count, 2**63) for name, count in counters.items() if count},
    )
    sink.finish(facts)
    return collector.samples


def _unidentified(samples: Counter[Image]) -> Counter[str]:
    """Return the samples of each file whose build is not known."""
    return Counter({i.path: n for i, n in samples.items() if i.kind.is_file and not i.build})


def _losses(counted: Counter[str]) -> dict[str, int]:
    return {
        "lost": max(counted["lost"], counted["lost_in_all"]),
        "lost_by_hardware": counted["lost_by_hardware"],
        "throttles": counted["throttles"],
    }


def _warnings(
    header: Header, survey: Survey, jit_names: JitNames, samples: Counter[Image]
) -> Iterator[str]:
    counted = survey.counters
    if lost := _losses(counted)["lost"]:
        yield (
            f"perf lost {lost:,} records. If one told of an exec or a mapping, later samples of "
            "that process are unknown or misplaced; record with a larger --mmap-pages"
        )
    # --per-thread has no times either, but nothing is inherited, so each ring is in order.
    if any(
        event.attributes.is_inherited and not event.attributes.sample_type & events.SAMPLE_TIME
        for event in header.events
    ):
        yield (
            "its records have no times, so samples that come before their process's mappings are "
            "unknown or misplaced; record without --no-timestamp"
        )
    if counted["strays"]:
        yield f"{counted['strays']:,} samples are left out, since they are of no event in the file"
    if counted["off_cpu_totals"]:
        yield f"{counted['off_cpu_totals']:,} totals of --off-cpu are left out: they have no times"
    if pids := sorted(jit_names.perf_maps.rewritten):
        more = f" and {len(pids) - 1} more" if pids[1:] else ""
        yield (
            f"/tmp/perf-{pids[0]}.map{more} replaced an earlier map, so samples from before that "
            "get no names; have the map written once, or before the recording"
        )
    if pids := sorted(jit_names.jitdumps.incomplete):
        more = f" and {len(pids) - 1} more" if pids[1:] else ""
        yield (
            f"jit-{pids[0]}.dump{more} is unfinished, so names are missing; import once the "
            "runtime has exited by itself"
        )
    if unidentified := _unidentified(samples):
        paths = [path for path, _ in unidentified.most_common(3)]
        more = f" and {len(unidentified) - 3} more" if len(unidentified) > 3 else ""
        yield (
            f"{unidentified.total():,} samples get no names, since nothing proves which build ran "
            f"of {', '.join(paths)}{more}; record with `perf record --buildid-mmap`"
        )
    kernels = (image for image in samples if image.kind is ImageKind.KERNEL)
    if nameless := sum(samples[image] for image in kernels if not image.build):
        yield (
            f"{nameless:,} samples of the kernel get no names: its addresses were hidden or lie "
            "outside its text, or its build is not known"
        )
    if AUXTRACE in header.features:
        yield "its hardware trace is left out; `perf inject --itrace` makes samples of it"
    if counted["deferred_chains"] or any(
        event.attributes.branch_format & events.BRANCH_CALL_STACK for event in header.events
    ):
        yield "its stacks lack their user side; record with --call-graph fp or dwarf, and no defer"
