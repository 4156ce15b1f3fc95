"""Makes an archive of a profile."""

import os
from collections import defaultdict
from collections.abc import Iterator

from opanalysis.archives import drafts, files
from opanalysis.archives.sessions import encode_session
from opanalysis.dataset import Dataset
from opanalysis.load import archive_marker, tarball
from opanalysis.progress import steps
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opanalysis.symbols import running
from opanalysis.symbols.files import snapshot
from opanalysis.symbols.files.places import is_kernel_code
from opanalysis.symbols.symbolizer import Files
from opcore.errors import OpctlError, StoreError, UsageError, Withheld
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.patterns import is_pseudo
from opcore.store import kept, layout

TAR_SUFFIX = ".tar.zst"
_OTHER_PACKINGS = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zip", ".zst", ".tzst")


def write_archive(profile: Dataset, output: str, *, with_binaries: bool = True) -> None:
    """One file if `output` ends in .tar.zst, else a folder. Omissions become warnings."""
    output = os.path.abspath(output)
    is_tar = output.endswith(TAR_SUFFIX)
    if not is_tar and output.endswith(_OTHER_PACKINGS):
        raise UsageError(
            f"cannot write an archive named {os.path.basename(output)}",
            hint=f"end the name in {TAR_SUFFIX} for one file, or give a plain name for a folder",
        )
    drafts.refuse_existing(output)
    if not profile.series:
        raise OpctlError(
            f"there is nothing to archive: {profile.why_empty}",
            hint="check the selection with `opctl report`",
        )
    with drafts.drafting(output, os.path.dirname(output)) as draft:
        result = root = os.path.join(draft, "folder")
        _fill(root, profile, with_binaries)
        if is_tar:
            result = pack_beside(root, output, draft)
        drafts.seal(result)
        drafts.publish(result, output)


def pack_beside(root: str, output: str, draft: str) -> str:
    """Pack `root` into a file in `draft`, to unpack as a folder named after `output`."""
    packed = os.path.join(draft, "packed")
    top = os.path.basename(output).removesuffix(TAR_SUFFIX).strip(".") or "archive"
    with open(packed, "xb") as file:
        tarball.pack(root, top, file)
    return packed


def _fill(root: str, profile: Dataset, with_binaries: bool) -> None:
    _write(root, archive_marker.FILE_NAME, archive_marker.encode())
    archived = {
        (store, image): _collect(root, profile, store, image, with_binaries)
        for store, image in steps(referenced_images(profile.series), "Collecting files")
    }
    manifests = {
        (store, cited): _manifest(profile, store, image)
        for (store, image), cited in archived.items()
        if cited.symbols and not is_pseudo(image.path)
    }
    sessions: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for series in profile.series:
        sessions[series.store, series.session].append(_as_archived(series, archived))
    # Sessions stay apart, because a journal can tell of only one host at a time.
    names = _distinct([session for _, session in sessions])
    for source, name in zip(steps(sessions, "Writing samples"), names, strict=True):
        for path, data in encode_session(sessions[source], profile.coverage.journals[source]):
            _write(root, f"{layout.SAMPLES}/{name}/{path}", data)
        for store, image in referenced_images(sessions[source]):
            if manifest := manifests.get((store, image)):
                top = f"{layout.SAMPLES}/{name.partition('/')[0]}/{snapshot.SOURCES}"
                _write(root, f"{top}/{snapshot.folder_name(image)}/{snapshot.MANIFEST}", manifest)


def _manifest(profile: Dataset, store: str, image: Image) -> bytes | None:
    """Return what lets a reader prove the sources of a build with DWARF. It holds none of them."""
    symbolizer = profile.symbolizer
    digests = {
        name: digest
        for one in symbolizer.snapshots(image)
        for name, digest in one.digests().items()
    }
    if not (digests or symbolizer.has_own_lines(store, image)):
        return None
    built_by_ns = symbolizer.built_by_ns(store, image)
    return None if built_by_ns is None else snapshot.encode_manifest(built_by_ns, digests)


def _as_archived(series: Series, archived: dict[tuple[str, Image], Image]) -> Series:
    """With its own image and those of its callers as the archive cites them."""
    histogram = series.histogram
    if stacks := histogram.stacks:
        histogram = Histogram()
        histogram.add(series.histogram, with_stacks=False)
        histogram.stacks = stacks.renamed(lambda image: archived[series.store, image])
    return series._replace(image=archived[series.store, series.image], histogram=histogram)


def _collect(root: str, profile: Dataset, store: str, image: Image, with_binaries: bool) -> Image:
    """Copy in what names an image, and return the image as the archive cites it."""
    symbols = _copy_kept(root, store, image.symbols, profile.warnings)
    if not symbols and image.build and is_kernel_code(image):
        symbols = _keep_running_symbols(root, image)
    binary = _copy_kept(root, store, image.binary if with_binaries else None, profile.warnings)
    found = profile.symbolizer.files_for(store, image) if with_binaries else Files()
    for path in found:
        if path and not (binary and path == found.binary):
            files.copy_into(root, path)
    if image.build and not (symbols or binary or found.binary):
        profile.warnings.append(
            f"{image.path} is archived without names: add its binary later with --add"
        )
    elif with_binaries and image.build and image.path[0] == "/" and not (binary or found.binary):
        profile.warnings.append(
            f"{image.path} is archived without its code, since that build is not there now: "
            "give --image-path, or add it later with --add"
        )
    return image._replace(symbols=symbols, binary=binary)


def _keep_running_symbols(root: str, image: Image) -> str | None:
    """The kernel's names are in no file that could be copied."""
    if not (table := running.symbols_of(image)):
        return None
    with layout.open_for_reading(root) as folder:
        data = kept.compress(table.to_bytes())
        return kept.store(folder, lambda: [data])


def _copy_kept(root: str, store: str, digest: str | None, warnings: list[str]) -> str | None:
    """Returns the name to cite: none, if the file is damaged."""
    if digest is None:
        return None
    name = digest + kept.SUFFIX
    try:
        with layout.open_for_reading(store) as source, source.folder(layout.IMAGES) as images:
            kept.load(source, digest)
            data = images.read(name)
    except Withheld:
        return None
    except StoreError as error:
        warnings.append(f"left out of the archive: {error.message}")
        return None
    _write(root, f"{layout.IMAGES}/{name}", data)
    return digest


def _distinct(names: list[str]) -> Iterator[str]:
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
