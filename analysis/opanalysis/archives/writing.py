"""Makes an archive of a profile."""

import os
from collections import defaultdict
from collections.abc import Iterator

from opanalysis.archives import files, staging
from opanalysis.archives.sessions import write_session
from opanalysis.dataset import Dataset
from opanalysis.load import archive_marker, tarball
from opanalysis.progress import steps
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opanalysis.symbols import running
from opanalysis.symbols.files import snapshot
from opanalysis.symbols.symbolizer import Files
from opcore.errors import OpctlError, StoreError, UsageError, Withheld
from opcore.model.histogram import Histogram
from opcore.model.images import Image, ImageKind
from opcore.model.stacks import Stacks
from opcore.store import access, kept, layout
from opcore.store.journal import Journal

TAR_SUFFIX = ".tar.zst"
_OTHER_PACKINGS = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zip", ".zst", ".tzst")


def write_archive(dataset: Dataset, output: str, *, with_binaries: bool = True) -> None:
    """Write one file if `output` ends in .tar.zst, or else a folder.

    Whatever has to be left out is added to the dataset's warnings.
    """
    output = os.path.abspath(output)
    is_tar = output.endswith(TAR_SUFFIX)
    if not is_tar and output.endswith(_OTHER_PACKINGS):
        raise UsageError(
            f"cannot write an archive named {os.path.basename(output)}",
            hint=f"end the name in {TAR_SUFFIX} for one file, or give a plain name for a folder",
        )
    staging.refuse_existing(output)
    if not (dataset.series or dataset.coverage.records):
        raise OpctlError(
            f"there is nothing to archive: {dataset.why_empty}",
            hint="check the selection with `opctl report`",
        )
    with staging.temporary_folder(output, os.path.dirname(output)) as temporary:
        result = root = os.path.join(temporary, "folder")
        _write_contents(root, dataset, with_binaries)
        if is_tar:
            with open(result := os.path.join(temporary, "packed"), "xb") as file:
                tarball.pack(root, top_folder_name(output), file)
        staging.set_mode_and_sync(result)
        staging.publish(result, output)


def top_folder_name(output: str) -> str:
    """Return the name of the folder that a .tar.zst unpacks to."""
    return os.path.basename(output).removesuffix(TAR_SUFFIX).strip(".") or "archive"


def _write_contents(root: str, dataset: Dataset, with_binaries: bool) -> None:
    _write(root, archive_marker.FILE_NAME, archive_marker.encode())
    archived = {
        (store, image): _archive_image(root, dataset, store, image, with_binaries)
        for store, image in steps(referenced_images(dataset.series), "Collecting files")
    }
    manifests = {
        (store, stored): _manifest(dataset, store, image)
        for (store, image), stored in archived.items()
        if stored.symbols and image.kind is ImageKind.FILE
    }
    sessions: dict[tuple[str, str], list[Series]] = defaultdict(list)
    trees: dict[int, Stacks] = {}
    for one in dataset.series:
        sessions[one.store, one.session].append(_with_archived_images(one, archived, trees))
    records = dataset.coverage.records
    sessions |= {source: [] for source in records if source not in sessions}
    # Sessions stay apart, because a journal can tell of only one host at a time.
    names = _unique_names([session for _, session in sessions])
    for source, name in zip(steps(sessions, "Writing samples"), names, strict=True):
        folder = f"{root}/{layout.SAMPLES}/{name}"
        journal = dataset.coverage.journals.get(source, Journal())
        write_session(folder, sessions[source], journal, records.get(source, []))
        for store, image in referenced_images(sessions[source]):
            if manifest := manifests.get((store, image)):
                top = f"{layout.SAMPLES}/{name.partition('/')[0]}/{snapshot.SOURCES}"
                _write(root, f"{top}/{snapshot.folder_name(image)}/{snapshot.MANIFEST}", manifest)


def _manifest(dataset: Dataset, store: str, image: Image) -> bytes | None:
    """Return the file times and digests with which a reader checks a build's source files."""
    if image.kind is ImageKind.SOURCE:  # Its build is its digest.
        return None
    symbolizer = dataset.symbolizer
    digests = {
        name: digest
        for one in symbolizer.snapshots(image)
        for name, digest in one.digests().items()
    }
    if not (digests or symbolizer.has_own_lines(store, image)):
        return None
    built_by_ns = symbolizer.built_by_ns(store, image)
    return None if built_by_ns is None else snapshot.encode_manifest(built_by_ns, digests)


def _with_archived_images(
    series: Series, archived: dict[tuple[str, Image], Image], renamed: dict[int, Stacks]
) -> Series:
    """Return the series with its own image, and those of its stacks, as the archive has them.

    `renamed` remembers what became of each shared tree, by its id.
    """

    def rename(image: Image) -> Image:
        return archived[series.store, image]

    histogram = series.histogram
    if shared := histogram.shared:
        tree, by_stack = shared
        if id(tree) not in renamed:
            renamed[id(tree)] = tree.renamed(rename)
        if len(renamed[id(tree)]) == len(tree):  # Or frames were merged, and the numbers differ.
            histogram = Histogram.sharing(renamed[id(tree)], by_stack)
    if histogram is series.histogram and (stacks := histogram.stacks):
        histogram = Histogram()
        histogram.add(series.histogram, with_stacks=False)
        histogram.stacks = stacks.renamed(rename)
    return series._replace(image=rename(series.image), histogram=histogram)


def _archive_image(
    root: str, dataset: Dataset, store: str, image: Image, with_binaries: bool
) -> Image:
    """Copy in an image's symbols and files, and return the image as the archive refers to it."""
    if image.kind is ImageKind.SOURCE:  # Its frames carry their names, and no source is archived.
        return image._replace(symbols=None, binary=None)
    symbols = _copy_kept(root, store, image.symbols, dataset.warnings)
    if not symbols and image.build and image.kind.is_privileged:
        symbols = _keep_running_symbols(root, image)
    binary = _copy_kept(root, store, image.binary if with_binaries else None, dataset.warnings)
    found = dataset.symbolizer.files_for(store, image) if with_binaries else Files()
    for path in found:
        if path and not (binary and path == found.binary):
            files.copy_into(root, path)
    if image.build and not (symbols or binary or found.binary):
        dataset.warnings.append(
            f"{image.path} is archived without names: add its binary later with --add"
        )
    elif with_binaries and image.build and image.kind.is_file and not (binary or found.binary):
        dataset.warnings.append(
            f"{image.path} is archived without its code, since that build is not there now: "
            "give --image-path, or add it later with --add"
        )
    return image._replace(symbols=symbols, binary=binary)


def _keep_running_symbols(root: str, image: Image) -> str | None:
    """Store the running kernel's symbols, which are in no file that could be copied."""
    if not (table := running.symbols_of(image)):
        return None
    with access.open_for_reading(root) as folder:
        data = kept.compress(table.to_bytes())
        return kept.store(folder, lambda: [data])


def _copy_kept(root: str, store: str, digest: str | None, warnings: list[str]) -> str | None:
    """Copy a kept file, and return its digest, or None if it is damaged or withheld."""
    if digest is None:
        return None
    name = digest + kept.SUFFIX
    try:
        with access.open_for_reading(store) as source, source.folder(layout.IMAGES) as images:
            kept.load(source, digest)
            data = images.read(name)
    except Withheld:
        return None
    except StoreError as error:
        warnings.append(f"left out of the archive: {error.message}")
        return None
    _write(root, f"{layout.IMAGES}/{name}", data)
    return digest


def _unique_names(names: list[str]) -> Iterator[str]:
    """Yield the names, with a number added to each that is taken."""
    taken: set[str] = set()
    for name in names:
        candidate, number = name, 1
        while candidate in taken:
            number += 1
            candidate = f"{name[:90]}-{number}"
        taken.add(candidate)
        yield candidate


def _write(root: str, name: str, data: bytes) -> None:
    path = os.path.join(root, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)
