"""Resolves the drain's mappings from the recording, and hands its counts to the sink."""

import os
from collections import Counter, defaultdict
from functools import partial
from operator import attrgetter

from opcollect.drain.count_table import Series
from opcollect.drain.drain import Drain, Wakeup
from opcollect.drain.files import FIXED_IMAGES, Kind
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcollect.perfdata.builds import DELETED, Build, Builds
from opcollect.perfdata.jit_names import JitNames
from opcollect.perfdata.kernel import Kernel
from opcollect.perfdata.origin import Origin
from opcollect.perfdata.overwrites import Use, always
from opcollect.perfdata.processes import File
from opcollect.perfdata.sink import Sink
from opcollect.unwind.tables import MAX_TABLE_BYTES, NO_TABLE
from opcore.model.images import Image, ImageKind
from opcore.model.jit_callers import caller_addresses, with_caller_names
from opcore.model.keys import Key
from opcore.schedulers import job_of

# A flush frees them. The drain has room for these, and for those that one more pass can add.
_MAX_RESOLVED_MAPPINGS = 1 << 16
# The arguments of `_key_of`. Many images and slices share each key, so it is made once.
_context_of = attrgetter(
    "event", "app", "cgroup", "in_guest", "pid", "started_at", "tid", "thread_name", "cpu"
)
_slice_of = attrgetter("slice_start_ns", "slice_length_ns")


class Collector:
    """Does for a replay what the daemon's resolver and flusher do for a live drain.

    `files` are indexed by the numbers that the drain takes for inodes. `samples` has the number of
    samples of each image that the sink has been given.
    """

    def __init__(
        self,
        drain: Drain,
        files: list[File],
        builds: Builds,
        kernel: Kernel,
        jit_names: JitNames,
        origin: Origin,
        sink: Sink,
        event_names: list[str],
    ) -> None:
        self._drain, self._files, self._builds, self._kernel = drain, files, builds, kernel
        self._origin, self._sink, self._event_names = origin, sink, event_names
        self._images = {number: Image(name) for number, name in FIXED_IMAGES.items()}
        self._numbers = {image: number for number, image in self._images.items()}
        # Each with the number of its unwind table, in place of the table.
        self._known: dict[tuple[Source, bool], tuple[Build, int]] = {}
        self._cgroups: dict[int, bytes] = {}
        self._resolved_mappings = 0
        self._jit_names = jit_names
        self.samples: Counter[Image] = Counter()
        # The recording's time after which all samples since the last flush were taken.
        self.since = 0

    def after_pass(self, now: int) -> None:
        """Resolve the pass's new mappings, unwind the stacks that waited, and make room."""
        while by_source := self._drain.unresolved.take_new():
            for source, mappings in by_source.items():
                self._resolve(source, mappings)
            self._drain.drain(now)
        self._drain.processes.take_wanted()  # There is no /proc to ask.
        if (
            self._drain.take_wakeups() & Wakeup.CROWDED
            or self._resolved_mappings > _MAX_RESOLVED_MAPPINGS
        ):
            self.flush()

    def learn_cgroups(self) -> None:
        self._cgroups |= self._drain.sideband.take_new_cgroups()

    def flush(self) -> None:
        self._drain.seal()
        collected = self._drain.collect()
        for series in collected:
            if stacks := series.histogram.stacks:
                series.histogram.stacks = stacks.renamed(partial(self._image_of, series))
        self._name_generated_code(collected)
        keys: dict[tuple[object, ...], Key] = {}
        collected.reverse()
        while collected:  # Each is freed in turn, since the sink may copy its histogram.
            series = collected.pop()
            histogram = series.histogram
            image, context = self._image_of(series, series.image), _context_of(series)
            key = keys.get(context) or keys.setdefault(context, self._key_of(*context))
            self.samples[image] += histogram.samples
            self._sink.add(image, *_slice_of(series), key, histogram, histogram.names)
        self._sink.flush()
        self._resolved_mappings = 0

    def _resolve(self, source: Source, mappings: list[UnresolvedMapping]) -> None:
        self._resolved_mappings += len(mappings)
        resolved: dict[tuple[Image, int], list[int]] = defaultdict(list)
        for mapping in mappings:
            # A vDSO below 4 GB is that of 32-bit programs.
            is_low = source.name == b"[vdso]" and not mapping.runtime_address >> 32
            build, table = self._build_of(source, is_low)
            if build.check is always or build.check(self._use_of(mapping)):
                resolved[build.image, table].append(mapping.number)
            else:
                resolved[Image(build.image.path), NO_TABLE].append(mapping.number)
        for (image, table), numbers in resolved.items():
            number = self._numbers.setdefault(image, len(self._images) + 1)
            self._images[number] = image
            self._drain.unresolved.resolve(numbers, number, table)

    def _use_of(self, mapping: UnresolvedMapping) -> Use:
        times = mapping.mapped_at, mapping.first_sample_at, mapping.last_sample_at
        # What was mapped before the recording began counts from its start.
        start_ns, shift = self._origin.start_ns, self._origin.shift
        return Use(mapping.pid, *(max(time, start_ns) - shift for time in times))

    def _build_of(self, source: Source, is_low: bool) -> tuple[Build, int]:
        tables = self._drain.unwinder.tables
        known = self._known.get((source, is_low))
        if known and (known[1] == NO_TABLE or known[1] in tables):
            return known
        if source.kind != Kind.USER:
            build = Build(self._kernel.identify(source))
        elif source.name == b"[vdso]":
            build = self._builds.identify_vdso(
                is_64_bit=not is_low, is_this_kernel=lambda: self._kernel.is_running
            )
        else:
            build = self._builds.identify(self._files[source.inode])
        fits = 0 < len(build.unwind_table) <= MAX_TABLE_BYTES
        table = tables.put(build.unwind_table) if fits else NO_TABLE
        known = self._known[source, is_low] = build._replace(unwind_table=b""), table
        return known

    def _name_generated_code(self, collected: list[Series]) -> None:
        # Each series with the addresses of its samples, and those of its callers.
        by_process: dict[tuple[int, int | None], list[tuple[Series, list[int], set[int]]]] = {}
        for series in collected:
            histogram = series.histogram
            is_jit = self._image_of(series, series.image).kind is ImageKind.JIT
            sampled = [row[0] for row in histogram.items()] if is_jit else []
            callers = caller_addresses(histogram.stacks)
            if series.pid and (sampled or callers):
                process = series.pid, series.started_at
                by_process.setdefault(process, []).append((series, sampled, callers))
        for process, listed in by_process.items():
            addresses = {at for _, sampled, callers in listed for at in (*sampled, *callers)}
            slices = sorted({_slice_of(series) for series, _, _ in listed})
            found = self._jit_names.names_of(*process, sorted(addresses), slices, self.since)
            by_slice = dict(zip(slices, found, strict=True))
            for series, sampled, callers in listed:
                histogram, names = series.histogram, by_slice[_slice_of(series)]
                histogram.names = {at: names[at] for at in sampled if at in names}
                if histogram.stacks:
                    of_callers = {at: names.get(at, "") for at in callers}
                    histogram.stacks = with_caller_names(histogram.stacks, of_callers)

    def _image_of(self, series: Series, image_id: object) -> Image:
        if isinstance(image_id, int):
            image = self._images[image_id]
        else:
            assert isinstance(image_id, bytes)
            image = Image(os.fsdecode(image_id.removesuffix(DELETED)))
        return Image(f"{image.path[:-1]}:{series.pid}]") if series.in_guest else image

    def _key_of(
        self,
        event: int,
        app: bytes,
        cgroup_id: int,
        in_guest: bool,
        pid: int | None,
        started_at: int | None,
        tid: int | None,
        thread_name: bytes | None,
        cpu: int | None,
    ) -> Key:
        cgroup = os.fsdecode(self._cgroups.get(cgroup_id, b"")) or None
        return Key(
            event=self._event_names[event],
            app=os.fsdecode(app.removesuffix(DELETED)),
            cgroup=cgroup,
            job=job_of(cgroup, ()) if cgroup else None,
            guest=str(pid) if in_guest else None,
            pid=pid,
            process_start_ns=started_at,
            thread=tid,
            thread_name=os.fsdecode(thread_name) if thread_name else None,
            cpu=cpu,
        )
