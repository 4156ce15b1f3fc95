"""Lists a Python function's lines, from a file that is proven to be the one that ran."""

import contextlib
import hashlib
import re
import unicodedata
from collections.abc import Callable, Sequence
from importlib.util import decode_source

from opanalysis.reports.annotation.counts import Counts
from opanalysis.reports.annotation.functions import SampledFunction
from opanalysis.reports.annotation.source import Listing
from opanalysis.reports.annotation.sourcefiles import SourceFile, candidates, read_source
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.model.frames import SymbolicFunction
from opcore.model.images import SOURCE_BUILD, Image


def listing_of(function: SampledFunction) -> Listing:
    listing = Listing(function.name, function.image.path, False, 0, function.total)
    for line in function.addresses:
        listing.lines[line].add(function.at.get(line, Counts()))
        listing.addresses[line].add(line)
    return listing


def digest_of(image: Image) -> str:
    """Return the SHA-256 of the source that ran, or nothing if that is not known."""
    return (image.build or "").removeprefix(SOURCE_BUILD)


def is_what_ran(content: bytes, image: Image) -> bool:
    return hashlib.sha256(content).hexdigest() == digest_of(image)


def is_defined_in(file: SourceFile, function: SymbolicFunction) -> bool:
    """Code can claim any file: that of a stale .pyc does, and what `compile` is told to."""
    name = function.name.rpartition(".")[2]
    text = unicodedata.normalize("NFKC", file.line(function.first_line) or "")
    is_checked = function.first_line and name.isidentifier()
    return not is_checked or bool(re.search(rf"^\s*@|\b(def|class|type)\s+(\\|{name}\b)", text))


def as_python_reads(file: SourceFile) -> SourceFile:
    """Python obeys a coding line, and ends a line at a lone carriage return too."""
    with contextlib.suppress(SyntaxError, UnicodeError):  # The user gave a file that cannot run.
        return file._replace(lines=decode_source(file.content).removesuffix("\n").split("\n"))
    return file


def find_source(
    image: Image,
    symbolizer: Symbolizer,
    directories: Sequence[str],
    root: str | None,
    warn: Callable[[str], None],
) -> SourceFile | None:
    """Return the source by its digest. Without one, only the user can vouch for a file."""
    if not image.path.startswith("/") and image.path[:1] in "<[":
        return None  # It was compiled from a string, or is frozen into the interpreter.
    is_there = False
    for path, is_given in candidates(image.path, directories, root):
        try:
            file = read_source(path)
        except OSError:
            continue
        if is_what_ran(file.content, image):
            return file
        if is_given and not digest_of(image) and file.path.endswith(".py"):
            warn(f"{path} is not known to be what ran; it is shown since you gave it")
            return file
        is_there = True
    for snapshot in symbolizer.snapshots(image):
        if (content := snapshot.source(image.path)) is not None and is_what_ran(content, image):
            return SourceFile.of(snapshot.path_of(image.path), 0, content)
    if not image.path.startswith("/"):
        cause = "was run by a relative path, so its folder is not known"
    elif not digest_of(image):
        cause = "changed after its program began, or was not a file that could be read then"
    else:
        cause = "has been edited since it ran" if is_there else "is not there"
    warn(f"{image.path} {cause}; give a folder with the version that ran with --source-dir")
    return None
