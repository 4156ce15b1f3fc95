"""Copies of the source files that a recording ran, kept with its session."""

import contextlib
import itertools
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from opanalysis.python_frames import is_installed
from opanalysis.reports.annotation.python_source import digest_of, is_what_ran
from opanalysis.reports.annotation.sourcefiles import SourceFiles, read_source
from opanalysis.series import Series
from opanalysis.symbols.files import snapshot
from opanalysis.symbols.files.candidate import open_regular
from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Namer, Symbolizer
from opcore.errors import OpctlError, StoreError
from opcore.model.images import Image, ImageKind
from opcore.store import access, kept, layout, samplefile
from opcore.store.blocks import Header, Reader
from opcore.store.folder import Folder
from opcore.store.journal import Journal
from opcore.store.samplefile import SampleFile

MAX_FILES = 500
MAX_BYTES = 32 * 1024**2
MAX_SECONDS = 10
_MAX_ADDRESSES = 5000
_TRIAL_ADDRESSES = 100
_MAX_BLOCKS = 200
# A package manager's files are not rebuilt between two runs.
_SYSTEM_FOLDERS = tuple(
    f"{top}/{name}/" for top in ("", "/usr") for name in ("bin", "sbin", "lib", "lib64", "libexec")
)


def keep_sources(session_dir: str, part: str = "") -> list[str]:
    """Copy the sources of what one part of the session `current` sampled. Returns warnings.

    All parts share one set of copies. Each file appears whole, so they need no lock.
    """
    try:
        with (
            access.open_for_reading(session_dir) as root,
            layout.open_session(root, layout.CURRENT) as session,
        ):
            copier = _SourceCopier(root.path, session)
            copier.keep(part)
    except OpctlError as error:
        return ["; ".join(filter(None, (f"not all sources are kept: {error.message}", error.hint)))]
    except (Exception, KeyboardInterrupt) as error:  # The command's exit status must survive.
        return [f"not all sources are kept: {str(error) or type(error).__name__}"]
    if copier.is_incomplete:
        return [
            f"only the hottest sources are kept, since the limit is {MAX_FILES} files, "
            f"{MAX_BYTES >> 20} MiB or {MAX_SECONDS} s; annotate the rest before you edit them"
        ]
    return []


class _SourceCopier:
    def __init__(self, store: str, session: Folder) -> None:
        self.is_incomplete = False
        self._store = store
        self._session = session
        self._symbolizer = Symbolizer(Search(), [], is_offline=True)
        self._deadline = time.monotonic() + MAX_SECONDS
        self._files = self._bytes = 0
        self._scripts: dict[Image, None] = {}

    def keep(self, part: str) -> None:
        with contextlib.ExitStack() as stack:
            folder = self._session
            for name in (layout.PARTS, part) if part else ():
                folder = stack.enter_context(folder.folder(name))
            journal = layout.read_journal(folder)
            selected = list(self._series_in(folder, journal))
        for image in self._scripts:
            self._keep_script(image)
        self._symbolizer.note_kernels(journal.spans())
        self._symbolizer.add_samples(selected, [self._store], {})
        samples: dict[Image, Counter[int]] = defaultdict(Counter)
        for series in selected:
            samples[series.image].update({at: n for at, n, _ in series.histogram.items()})
        for image in sorted(samples, key=lambda image: -samples[image].total()):
            namer = self._symbolizer.namer_for(self._store, image)
            if (image.binary or namer.has_debuglink) and self._has_room() and namer.may_have_lines:
                with self._folder_of(image) as target:
                    self._keep_build(image, target)
                    self._keep_sources(image, namer, samples[image], target)

    def _series_in(self, folder: Folder, journal: Journal) -> Iterator[Series]:
        """Yield the samples of the images that may be the user's own builds."""
        if any(span.on.keep in ("none", "symbols") for span in journal.spans()[-1:]):
            return
        for owner, owner_folder, name in layout.sample_files(folder):
            with layout.reading(owner_folder, name) as reader:
                headers = list(reader.headers())
                file = _read_if_wanted(reader, headers, journal.committed)
                self._find_scripts(reader, headers)
            if file and file.image:
                for block, key, histogram in file.series():
                    when = block.start_ns, block.duration_ns
                    yield Series(self._store, None, owner, file.image, *when, key, histogram)

    def _find_scripts(self, reader: Reader, headers: list[Header]) -> None:
        """Note the user's own Python files. One that ran briefly may be in a single block."""
        spread = _spread(headers)
        found = dict.fromkeys(image for one in spread for image in _python_files(reader, one))
        read = {header.position for header in spread}
        for header in headers if found else ():
            if header.kind == samplefile.COUNTS_BLOCK and header.position not in read:
                if self._is_time_to_copy():
                    break
                found |= dict.fromkeys(_python_files(reader, header))
        own = (image for image in found if digest_of(image) and not is_installed(image.path))
        self._scripts |= dict.fromkeys(own)

    def _keep_script(self, image: Image) -> None:
        try:
            content = read_source(image.path).content
        except OSError:
            return
        if is_what_ran(content, image) and self._has_room(len(content)):
            with self._folder_of(image) as target:
                self._copy(image.path, content, target)

    @contextlib.contextmanager
    def _folder_of(self, image: Image) -> Iterator[Folder]:
        with (
            self._session.folder(snapshot.SOURCES, create=True) as sources,
            sources.folder(snapshot.folder_name(image), create=True) as target,
        ):
            yield target

    def _copy(self, path: str, content: bytes, target: Folder) -> None:
        self._files += 1
        self._bytes += len(content)
        target.replace(snapshot.copy_name(path), [content])

    def _keep_build(self, image: Image, target: Folder) -> None:
        """Keep the build's time and its separate debug file, unless another part does so."""
        built_by_ns = self._symbolizer.built_by_ns(self._store, image)
        if built_by_ns is None or target.has(snapshot.MANIFEST):
            return
        try:
            descriptor = target.open(snapshot.MANIFEST, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        except StoreError as error:
            if isinstance(error.__cause__, FileExistsError):
                return
            raise
        with open(descriptor, "wb") as manifest:
            manifest.write(snapshot.encode_manifest(built_by_ns, {}))
        binary, debug, _ = self._symbolizer.files_for(self._store, image)
        if debug and debug != binary and not debug.startswith(_SYSTEM_FOLDERS):
            with open_regular(debug) as file:
                if os.fstat(file.fileno()).st_size <= kept.MAX_DEBUG_BYTES:
                    target.replace(snapshot.DEBUG_FILE, iter(lambda: file.read(1 << 20), b""))

    def _keep_sources(
        self, image: Image, namer: Namer, samples: Counter[int], target: Folder
    ) -> None:
        sources = SourceFiles(self._symbolizer, (), None, lambda _: None)
        last_lines: dict[str, int] = {}
        for count, elf_address in enumerate(_hottest_addresses(namer, samples)):
            if count == _TRIAL_ADDRESSES and not any(map(_is_own_file, last_lines)):
                break  # It was built elsewhere, as an installed interpreter or library is.
            if count and self._is_time_to_copy():
                break
            for _, path, line, _ in namer.frames(elf_address):
                if path not in last_lines:
                    sources.add_code(self._store, image, elf_address)
                last_lines[path] = max(line, last_lines.get(path, 0))
        for path, last_line in last_lines.items():
            if path and not target.has(snapshot.copy_name(path)) and self._has_room():
                file = sources.open(path, last_line)
                if file and self._has_room(len(file.content)):
                    self._copy(path, file.content, target)

    def _is_time_to_copy(self) -> bool:
        """Whether a search must stop short. The second half of the time is for the copying."""
        is_late = time.monotonic() > self._deadline - MAX_SECONDS / 2
        self.is_incomplete |= is_late
        return is_late

    def _has_room(self, size: int = 0) -> bool:
        is_within_limits = self._files < MAX_FILES and self._bytes + size <= MAX_BYTES
        has_room = is_within_limits and time.monotonic() < self._deadline
        self.is_incomplete |= not has_room
        return has_room


def _is_own_file(path: str) -> bool:
    return not path.startswith("/usr/include/") and os.path.exists(path)


def _spread(headers: list[Header]) -> list[Header]:
    counts = [header for header in headers if header.kind == samplefile.COUNTS_BLOCK]
    return counts[:: len(counts) // _MAX_BLOCKS + 1]


def _python_files(reader: Reader, header: Header) -> Iterator[Image]:
    return (one for one in samplefile.images_at(reader, header) if one.kind is ImageKind.SOURCE)


def _read_if_wanted(reader: Reader, headers: list[Header], committed: int) -> SampleFile | None:
    """Read an even spread of a file's blocks, if its image may have sources worth keeping."""
    images = samplefile.images_at(reader, headers[0]) if headers else []
    if not (images and (image := images[0]).symbols and image.kind.is_file):
        return None
    if image.path.startswith(_SYSTEM_FOLDERS):
        return None
    chosen = {header.position for header in _spread(headers)}
    return SampleFile.read(reader, committed, lambda header: header.position in chosen)


def _hottest_addresses(namer: Namer, samples: Counter[int]) -> Iterator[int]:
    """Yield one address of each function, and then the others, each time the hottest first."""
    by_function: dict[object, int] = {}
    offsets = [offset for offset, _ in samples.most_common()]
    for offset in offsets:
        by_function.setdefault(namer.function(offset), offset)
    ordered = itertools.islice(dict.fromkeys([*by_function.values(), *offsets]), _MAX_ADDRESSES)
    return (address for address in map(namer.elf_address, ordered) if address is not None)
