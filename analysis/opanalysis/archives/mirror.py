"""An archive in the shape of oparchive's: files at their own paths, and the samples among them.

The samples are an ordinary archive, complete in itself. The rest are further names for its files.
"""

import contextlib
import os
import shutil

from opanalysis.archives import drafts, files
from opanalysis.archives.writing import write_archive
from opanalysis.dataset import Dataset
from opanalysis.load import archive_marker
from opanalysis.stacks import referenced_images


def archived_files(profile: Dataset) -> dict[str, str | None]:
    """Each binary and debug file that was found, with where it belongs on its machine."""
    found: dict[str, str | None] = {}
    for store, image in referenced_images(profile.series):
        binary, debug, supplement = profile.symbolizer.files_for(store, image)
        home = image.path if image.path.startswith("/") else None
        beside = home and debug and f"{os.path.dirname(home)}/.debug/{os.path.basename(debug)}"
        for path, place in ((binary, home), (debug, beside), (supplement, None)):
            if path:
                found.setdefault(path, place)
    return found


def write_mirror(profile: Dataset, output: str) -> None:
    """`output` is new, or an empty folder."""
    output = os.path.realpath(output)
    is_empty = os.path.isdir(output) and not os.listdir(output)
    if not is_empty:
        drafts.refuse_existing(output)
    # An empty folder may be all that the user can write, or a mount point.
    with drafts.drafting(output, output if is_empty else os.path.dirname(output)) as draft:
        top = os.path.join(draft, "top")
        inner = os.path.join(top, archive_marker.IN_A_MIRROR)
        os.makedirs(os.path.dirname(inner))
        write_archive(profile, inner)
        for path, place in archived_files(profile).items():
            if place:
                _link(files.copy_of(inner, path) or path, top, place)
        drafts.seal(top)
        if not is_empty:
            drafts.publish(top, output)
            return
        # The samples come last, so that it is no archive until it is whole.
        first = archive_marker.IN_A_MIRROR.partition("/")[0]
        for name in sorted(os.listdir(top), key=first.__eq__):
            os.rename(os.path.join(top, name), os.path.join(output, name))


def _link(source: str, top: str, place: str) -> None:
    """Of two builds at one path, the first gets the name. Readers go by content."""
    relative = os.path.normpath(place).lstrip("/")
    if relative == archive_marker.FILE_NAME or relative.startswith(
        f"{archive_marker.IN_A_MIRROR}/"
    ):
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
