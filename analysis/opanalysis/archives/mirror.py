"""Writes oparchive's layout: binaries at their original paths, and the samples among them.

The samples are an ordinary archive, complete in itself. The rest are hard links to its files.
"""

import contextlib
import os
import shutil

from opanalysis.archives import files, staging
from opanalysis.archives.writing import TAR_SUFFIX, write_archive
from opanalysis.dataset import Dataset
from opanalysis.load import archive_marker
from opanalysis.stacks import referenced_images
from opcore.model.images import ImageKind

__all__ = ["TAR_SUFFIX", "archived_files", "write_mirror"]


def archived_files(dataset: Dataset) -> dict[str, str | None]:
    """Return each binary and debug file that was found, with its path in the tree, if any."""
    found: dict[str, str | None] = {}
    for store, image in referenced_images(dataset.series):
        if image.kind is ImageKind.SOURCE:
            continue
        binary, debug, supplement = dataset.symbolizer.files_for(store, image)
        original = image.path if os.path.isabs(image.path) else None
        debug_path = (
            original and debug and f"{os.path.dirname(original)}/.debug/{os.path.basename(debug)}"
        )
        for path, place in ((binary, original), (debug, debug_path), (supplement, None)):
            if path:
                found.setdefault(path, place)
    return found


def write_mirror(dataset: Dataset, output: str) -> None:
    """Write the tree to a new or empty folder. A name with TAR_SUFFIX gets an ordinary archive."""
    if output.endswith(TAR_SUFFIX):
        write_archive(dataset, output)
        return
    output = os.path.realpath(output)
    is_empty = os.path.isdir(output) and not os.listdir(output)
    if not is_empty:
        staging.refuse_existing(output)
    # An empty folder may be all that the user can write, or a mount point.
    with staging.temporary_folder(
        output, output if is_empty else os.path.dirname(output)
    ) as temporary:
        top = os.path.join(temporary, "top")
        inner = os.path.join(top, archive_marker.OPARCHIVE_SUBDIR)
        os.makedirs(os.path.dirname(inner))
        write_archive(dataset, inner)
        for path, place in archived_files(dataset).items():
            if place:
                _link(files.copy_of(inner, path) or path, top, place)
        staging.set_mode_and_sync(top)
        if not is_empty:
            staging.publish(top, output)
            return
        # The samples come last, so that it is no archive until it is whole.
        first = archive_marker.OPARCHIVE_SUBDIR.partition("/")[0]
        for name in sorted(os.listdir(top), key=first.__eq__):
            os.rename(os.path.join(top, name), os.path.join(output, name))


def _link(source: str, top: str, place: str) -> None:
    """Put a file at its path in the tree.

    Of two builds at one path, the first gets the name. Readers identify files by their content.
    """
    relative = os.path.normpath(place).lstrip("/")
    is_among_samples = relative.startswith(f"{archive_marker.OPARCHIVE_SUBDIR}/")
    if is_among_samples or relative == archive_marker.FILE_NAME:
        return
    target = os.path.join(top, relative)
    with contextlib.suppress(FileExistsError, NotADirectoryError):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.lexists(target):
            return
        if source.startswith(top):  # Never the user's own file, whose mode would then be changed.
            with contextlib.suppress(OSError):
                os.link(source, target)
                return
        shutil.copyfile(source, target)
