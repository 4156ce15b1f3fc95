"""Converts a session of OProfile into a session of opctl."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from opanalysis.imports.conversion import Converted, Options, open_scratch, session_folder
from opanalysis.imports.oprofile import paths
from opanalysis.imports.oprofile.binaries import Binaries, TimeRange, path_of
from opanalysis.imports.oprofile.paths import Directory, ImageName, SampleSpec
from opanalysis.imports.oprofile.tables import OPERF_VERSION, Table, parse_abi, parse_table
from opanalysis.progress import steps
from opanalysis.symbols.files.candidate import Missing, Unusable, open_regular
from opanalysis.symbols.search import Search
from opcore.errors import OpctlError, UsageError
from opcore.filetimes import birth_ns, latest_ns
from opcore.model.histogram import Histogram
from opcore.model.images import Image, ImageKind
from opcore.model.keys import Key
from opcore.model.stacks import ARC, Stacks
from opcore.store.builder import SessionBuilder
from opcore.store.entries import On
from opcore.store.folder import store_errors
from opcore.store.layout import CURRENT

_UNKNOWN = "unknown"
_MACHINES = {"EM_X86_64": "x86_64", "EM_386": "i686", "EM_AARCH64": "aarch64"}
_SEPARATED_FIELDS = {"process": "pid", "thread": "thread", "cpu": "cpu"}
_MAX_COUNT = (1 << 64) - 1
# Enough for 16 million sampled addresses in one binary.
_MAX_FILE_BYTES = 512 * 1024**2
_SMALL_FILE_BYTES = 64 * 1024
# An event, its period and its unit mask.
_Setting = tuple[str, int, str]


class _File(NamedTuple):
    spec: SampleSpec
    table: Table
    modified_ns: int
    when: TimeRange


def convert(path: str, scratch: str, options: Options) -> Converted:
    if options.separate:
        raise UsageError(
            "--separate does not apply to OProfile's data",
            hint="leave it out: whatever was separated stays so",
        )
    directory, session = _locate(os.path.abspath(path))
    search = Search(root=options.root or directory.archive)
    search.validate()
    others = directory.sessions()
    chosen = options.from_session or session or (others[0] if len(others) == 1 else CURRENT)
    converted = convert_session(directory, chosen, scratch, search, keeps_symbols=True)
    if not (options.from_session or session) and (rest := [n for n in others if n != chosen]):
        converted.warnings.append(
            f"only the session {chosen!r} is imported; --from-session chooses {', '.join(rest)}"
        )
    return converted


def _locate(path: str) -> tuple[Directory, str | None]:
    """Return the session directory, and the session if the path names one.

    The path may also be that of `samples`, or of an oparchive tree.
    """
    parent, name = os.path.split(path)
    if found := paths.directory_at(path) or (name == "samples" and paths.directory_at(parent)):
        return found, None
    above = os.path.basename(parent) == "samples" and paths.directory_at(os.path.dirname(parent))
    if above and name in above.sessions():
        return above, name
    if archive := paths.archive_at(path):
        return archive, None
    raise OpctlError(
        f"{path} holds no samples of OProfile's",
        hint="give an oparchive tree, or a session directory, which has samples/current/{root}",
    )


def convert_session(
    directory: Directory, session: str, scratch: str, search: Search, *, keeps_symbols: bool
) -> Converted:
    """Write one of OProfile's sessions as the session `current` of the store `scratch`."""
    warnings: list[str] = []
    files, fingerprint = _read(directory, session, warnings)
    # A sample has no time. All that is known is when the files were last written.
    start_ns = min(file.modified_ns for file in files)
    end_ns = max(file.modified_ns for file in files) + 1
    events = _events(files)
    with open_scratch(scratch) as store:
        binaries = Binaries(search, store if keeps_symbols else None, warnings)
        histograms = _HistogramBuilder(files, binaries, events).count()
    machine = binaries.machine or _UNKNOWN
    on = On(
        time_ns=start_ns,
        host=_UNKNOWN,
        machine=_MACHINES.get(machine, machine.removeprefix("EM_").lower()),
        events=list(events.values()),
        separate=[
            word
            for word, field in _SEPARATED_FIELDS.items()
            if any(getattr(file.spec, field) is not None for file in files)
        ],
    )
    with store_errors("write", folder := session_folder(scratch)):
        builder = SessionBuilder(folder)
        for (image, key), histogram in histograms.items():
            builder.add(None, image, start_ns, end_ns - start_ns, key, histogram)
        builder.finish_as_one_span(on, end_ns)
    return Converted("oprofile", fingerprint, list(dict.fromkeys(warnings)))


def _read(directory: Directory, session: str, warnings: list[str]) -> tuple[list[_File], str]:
    folder = directory.folder_of(session)
    abi = parse_abi(_content(os.path.join(directory.path, "abi"), is_optional=True)[0])
    digest, files = hashlib.sha256(), []
    begun_ns = _birth_of(folder)
    for relative in steps(list(paths.files_in(folder)), "Reading OProfile's samples"):
        path = os.path.join(folder, relative)
        if spec := paths.parse_path(relative):
            data, modified_ns = _content(path)
            table = parse_table(data, path, abi)
            when = _time_range_of(path, table, modified_ns, begun_ns)
            files.append(_File(spec, table, modified_ns, when))
            digest.update(os.fsencode(relative) + b"\0" + hashlib.sha256(data).digest())
        elif relative.endswith(".jo"):
            warnings.append("JIT code gets no names: OProfile's .jo files are not read")
        else:
            warnings.append(f"{path} is left out: it is not named like a sample file")
    if not any(file.table.counts for file in files if not file.spec.callee):
        raise OpctlError(f"{folder} holds no samples", hint="choose another session")
    return [file for file in files if file.table.counts], digest.hexdigest()


def _content(path: str, *, is_optional: bool = False) -> tuple[bytes, int]:
    try:
        with open_regular(path) as file:
            status = os.fstat(file.fileno())
            _check_size(path, file.fileno(), status.st_size)
            file.seek(0)
            return file.read(), max(status.st_mtime_ns, 0)
    except Unusable as error:
        if is_optional and isinstance(error, Missing):
            return b"", 0
        raise OpctlError(f"{path}: {error}", hint="read a copy of the session") from error


def _check_size(path: str, descriptor: int, size: int) -> None:
    """Refuse a file that is too large, or sparse where a real table has its counts.

    tar unpacks a sparse file of any size from a few bytes. A real table fills from its start.
    """
    if size > _MAX_FILE_BYTES:
        cause = f"is larger than the limit of {_MAX_FILE_BYTES // 1024**2} MiB"
    elif size > _SMALL_FILE_BYTES and os.lseek(descriptor, 0, os.SEEK_HOLE) < size // 10:
        cause = "is damaged: it has a hole where its counts should be"
    else:
        return
    raise OpctlError(f"{path} {cause}", hint="remove it to read the rest")


def _birth_of(path: str) -> int | None:
    descriptor = os.open(path, os.O_PATH)
    try:
        return birth_ns(descriptor)
    finally:
        os.close(descriptor)


def _time_range_of(path: str, table: Table, modified_ns: int, begun_ns: int | None) -> TimeRange:
    """Return when a sample file's samples may have been taken.

    OProfile notes a binary's time whenever it opens the sample file, and not when the binary ran.
    operf may do that at any later moment of its session. The old daemon did so at the first sample.
    """
    born_ns, end_ns = _birth_of(path), latest_ns(modified_ns)
    if born_ns is None or born_ns > modified_ns:  # It is a copy.
        return TimeRange(end_ns, end_ns)
    is_operfs = table.version == OPERF_VERSION
    return TimeRange(min(begun_ns or born_ns, born_ns) if is_operfs else born_ns, end_ns)


def _setting(spec: SampleSpec) -> _Setting:
    return spec.event, spec.period, spec.unit_mask


def _events(files: list[_File]) -> dict[_Setting, dict[str, Any]]:
    """Describe each event. It has OProfile's name, plus what tells it from the others."""
    speeds = {_setting(file.spec): file.table.cpu_mhz for file in files}
    events = {}
    for event, period, mask in sorted(speeds):
        name = event
        if mask != "0":
            name += f":{int(mask):#04x}" if mask.isdecimal() else f":{mask}"
        if sum((other[0], other[2]) == (event, mask) for other in speeds) > 1:
            name += f":count={period}"
        facts = {"period": period or None, "cpu_mhz": speeds[event, period, mask]}
        events[event, period, mask] = {"name": name, **facts}
    return events


class _HistogramBuilder:
    """Sums the sample files and call arcs into a histogram for each image and key."""

    def __init__(
        self, files: list[_File], binaries: Binaries, events: dict[_Setting, dict[str, Any]]
    ) -> None:
        self._files = files
        self._binaries = binaries
        self._events = events
        self._histograms: dict[tuple[Image, Key], Histogram] = defaultdict(Histogram)
        self._mtimes: dict[ImageName, set[int]] = defaultdict(set)
        self._sampled: dict[ImageName, set[int]] = defaultdict(set)
        self._returns: dict[ImageName, set[int]] = defaultdict(set)
        self._time_ranges: dict[tuple[ImageName, int], TimeRange] = {}
        for spec, table, _, when in files:
            known = self._time_ranges.get((spec.image, table.mtime), when)
            self._time_ranges[spec.image, table.mtime] = known.union(when)
            self._mtimes[spec.image].add(table.mtime)
            if not spec.callee:
                self._sampled[spec.image].update(table.counts)
            elif table.is_kernel or not table.is_callee_kernel:
                self._returns[spec.image].update(pair >> 32 for pair in table.counts)

    def count(self) -> dict[tuple[Image, Key], Histogram]:
        for spec, table, *_ in steps(self._files, "Finding binaries"):
            image = self._image_of(spec.image, table.is_kernel, table.mtime)
            if spec.callee:
                self._add_arcs(spec, spec.callee, table, image)
            else:
                rows = Histogram(self._rows(spec, table, image))
                self._histograms[image, self._key(spec, table, spec.image, image)].add(rows)
        return self._histograms

    def _image_of(self, code: ImageName, is_kernel: bool, mtime: int) -> Image:
        when = self._time_ranges.get((code, mtime), TimeRange(0, 0))
        return self._binaries.image_of(code, is_kernel, mtime, when)

    def _rows(self, spec: SampleSpec, table: Table, image: Image) -> Iterator[tuple[int, int, int]]:
        for key, samples in table.counts.items():
            yield _offset(spec.image, image, key), samples, _weight(spec, samples)

    def _add_arcs(self, spec: SampleSpec, callee: ImageName, table: Table, caller: Image) -> None:
        # The file does not say which build the callee was, so the callee's own files must agree.
        mtimes = self._mtimes[callee]
        mtime = next(iter(mtimes)) if len(mtimes) == 1 else 0
        called = self._image_of(callee, table.is_callee_kernel, mtime)
        arcs = Histogram()
        arcs.stacks = Stacks()
        for pair, samples in table.counts.items():
            source, target = pair >> 32, pair & 0xFFFFFFFF
            # OProfile has return addresses, and after a call that never returns, that is the next
            # function's. But where the kernel was entered, it has the instruction itself.
            if source and (table.is_kernel or not table.is_callee_kernel):
                source -= 1
            if target and target in self._returns[callee] and target not in self._sampled[callee]:
                target -= 1
            frames = [
                (caller, _offset(spec.image, caller, source)),
                (called, _offset(callee, called, target)),
            ]
            arcs.stacks.add_stack(frames, samples, _weight(spec, samples), ARC)
        self._histograms[called, self._key(spec, table, callee, called)].add(arcs)

    def _key(self, spec: SampleSpec, table: Table, code: ImageName, image: Image) -> Key:
        app = path_of(spec.app, table.is_kernel and spec.app == spec.image)
        pid = code.pid if spec.pid is None and image.kind is ImageKind.JIT else spec.pid
        event = self._events[_setting(spec)]["name"]
        return Key(event, app, pid=pid, thread=spec.thread, cpu=spec.cpu)


def _offset(code: ImageName, image: Image, key: int) -> int:
    if image.kind is ImageKind.JIT:
        return (key + (code.start or 0)) & _MAX_COUNT
    # These are the kernel's own addresses, which a store never holds.
    return 0 if os.path.basename(code.name) == "no-vmlinux" else key


def _weight(spec: SampleSpec, samples: int) -> int:
    """Return the number of events that the samples stand for. The timer has a period of 0."""
    return min(samples * max(spec.period, 1), _MAX_COUNT)
