"""Turns one session of OProfile's into one of opctl's."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from opanalysis.imports.conversion import Converted, Options, open_scratch, write_session
from opanalysis.imports.oprofile import paths
from opanalysis.imports.oprofile.binaries import Binaries, Period, path_of
from opanalysis.imports.oprofile.paths import Code, Directory, Subject
from opanalysis.imports.oprofile.tables import OPERF_VERSION, Table, parse_abi, parse_table
from opanalysis.progress import steps
from opanalysis.series import Series
from opanalysis.symbols.files.candidate import Missing, Unusable, open_regular
from opanalysis.symbols.search import Search
from opcore.errors import OpctlError, UsageError
from opcore.filetimes import birth_ns, latest_ns
from opcore.model.histogram import Histogram
from opcore.model.images import ANON_IMAGE, Image
from opcore.model.keys import Key
from opcore.model.stacks import ARC, Stacks
from opcore.store.layout import CURRENT

_UNKNOWN = "unknown"
_MACHINES = {"EM_X86_64": "x86_64", "EM_386": "i686", "EM_AARCH64": "aarch64"}
_MAX_COUNT = (1 << 64) - 1
# Enough for 16 million sampled addresses in one binary.
_MAX_FILE_BYTES = 512 * 1024**2
_SMALL_FILE_BYTES = 64 * 1024
# An event, its period and its unit mask.
_Setting = tuple[str, int, str]


class _File(NamedTuple):
    subject: Subject
    table: Table
    modified_ns: int
    period: Period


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
    """The path may also be that of `samples`, or of one session in it."""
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
    """Write it as the session `current` of the folder `scratch`."""
    warnings: list[str] = []
    files, fingerprint = _read(directory, session, warnings)
    # A sample has no time. All that is known is when the files were last written.
    start_ns = min(file.modified_ns for file in files)
    end_ns = max(file.modified_ns for file in files) + 1
    with open_scratch(scratch) as store:
        binaries = Binaries(search, store if keeps_symbols else None, warnings)
        events = _events(files)
        histograms = _Counter(files, binaries, events).count()
        series = [
            Series(scratch, None, None, image, start_ns, end_ns - start_ns, key, histogram)
            for (image, key), histogram in histograms.items()
        ]
        machine = binaries.machine or _UNKNOWN
        separated = {"process": "pid", "thread": "thread", "cpu": "cpu"}
        facts = {
            "host": _UNKNOWN,
            "machine": _MACHINES.get(machine, machine.removeprefix("EM_").lower()),
            "events": list(events.values()),
            "separate": [
                word
                for word, field in separated.items()
                if any(getattr(file.subject, field) is not None for file in files)
            ],
        }
        write_session(store, series, start_ns, end_ns, facts)
    return Converted("oprofile", fingerprint, list(dict.fromkeys(warnings)))


def _read(directory: Directory, session: str, warnings: list[str]) -> tuple[list[_File], str]:
    folder = directory.folder_of(session)
    abi = parse_abi(_content(os.path.join(directory.path, "abi"), is_optional=True)[0])
    digest, files = hashlib.sha256(), []
    begun_ns = _birth_of(folder)
    for relative in steps(list(paths.files_in(folder)), "Reading OProfile's samples"):
        path = os.path.join(folder, relative)
        if subject := paths.parse_path(relative):
            data, modified_ns = _content(path)
            table = parse_table(data, path, abi)
            period = _period_of(path, table, modified_ns, begun_ns)
            files.append(_File(subject, table, modified_ns, period))
            digest.update(os.fsencode(relative) + b"\0" + hashlib.sha256(data).digest())
        elif relative.endswith(".jo"):
            warnings.append("JIT code gets no names: OProfile's .jo files are not read")
        else:
            warnings.append(f"{path} is left out: it is not named like a sample file")
    if not any(file.table.counts for file in files if not file.subject.callee):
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
    """tar unpacks a sparse file of any size from a few bytes. A real table fills from its start."""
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


def _period_of(path: str, table: Table, modified_ns: int, begun_ns: int | None) -> Period:
    """OProfile notes a binary's time whenever it opens the sample file, and not when it ran.

    operf may do that at any later moment of its session. The old daemon did so at the first sample.
    """
    born_ns, end_ns = _birth_of(path), latest_ns(modified_ns)
    if born_ns is None or born_ns > modified_ns:  # It is a copy.
        return Period(end_ns, end_ns)
    is_operfs = table.version == OPERF_VERSION
    return Period(min(begun_ns or born_ns, born_ns) if is_operfs else born_ns, end_ns)


def _setting(subject: Subject) -> _Setting:
    return subject.event, subject.period, subject.unit_mask


def _events(files: list[_File]) -> dict[_Setting, dict[str, Any]]:
    """Each keeps OProfile's name, with as much more as tells it from the others."""
    speeds = {_setting(file.subject): file.table.cpu_mhz for file in files}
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


class _Counter:
    def __init__(
        self, files: list[_File], binaries: Binaries, events: dict[_Setting, dict[str, Any]]
    ) -> None:
        self._files = files
        self._binaries = binaries
        self._events = events
        self._histograms: dict[tuple[Image, Key], Histogram] = defaultdict(Histogram)
        self._mtimes: dict[Code, set[int]] = defaultdict(set)
        self._sampled: dict[Code, set[int]] = defaultdict(set)
        self._returns: dict[Code, set[int]] = defaultdict(set)
        self._periods: dict[tuple[Code, int], Period] = {}
        for subject, table, _, period in files:
            known = self._periods.get((subject.image, table.mtime), period)
            self._periods[subject.image, table.mtime] = known.joined(period)
            self._mtimes[subject.image].add(table.mtime)
            if not subject.callee:
                self._sampled[subject.image].update(table.counts)
            elif table.is_kernel or not table.is_callee_kernel:
                self._returns[subject.image].update(pair >> 32 for pair in table.counts)

    def count(self) -> dict[tuple[Image, Key], Histogram]:
        for subject, table, *_ in steps(self._files, "Finding binaries"):
            image = self._image_of(subject.image, table.is_kernel, table.mtime)
            if subject.callee:
                self._add_arcs(subject, subject.callee, table, image)
            else:
                rows = Histogram(self._rows(subject, table, image))
                self._histograms[image, self._key(subject, table, subject.image, image)].add(rows)
        return self._histograms

    def _image_of(self, code: Code, is_kernel: bool, mtime: int) -> Image:
        period = self._periods.get((code, mtime), Period(0, 0))
        return self._binaries.image_of(code, is_kernel, mtime, period)

    def _rows(self, subject: Subject, table: Table, image: Image) -> Iterator[tuple[int, int, int]]:
        for key, samples in table.counts.items():
            yield _offset(subject.image, image, key), samples, _weight(subject, samples)

    def _add_arcs(self, subject: Subject, callee: Code, table: Table, caller: Image) -> None:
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
                (caller, _offset(subject.image, caller, source)),
                (called, _offset(callee, called, target)),
            ]
            arcs.stacks.add_stack(frames, samples, _weight(subject, samples), ARC)
        self._histograms[called, self._key(subject, table, callee, called)].add(arcs)

    def _key(self, subject: Subject, table: Table, code: Code, image: Image) -> Key:
        app = path_of(subject.app, table.is_kernel and subject.app == subject.image)
        pid = code.pid if subject.pid is None and image.path == ANON_IMAGE else subject.pid
        event = self._events[_setting(subject)]["name"]
        return Key(event, app, pid=pid, thread=subject.thread, cpu=subject.cpu)


def _offset(code: Code, image: Image, key: int) -> int:
    if image.path == ANON_IMAGE:
        return (key + (code.start or 0)) & _MAX_COUNT
    # These are the kernel's own addresses, which a store never holds.
    return 0 if os.path.basename(code.name) == "no-vmlinux" else key


def _weight(subject: Subject, samples: int) -> int:
    """The timer has a period of 0."""
    return min(samples * max(subject.period, 1), _MAX_COUNT)
