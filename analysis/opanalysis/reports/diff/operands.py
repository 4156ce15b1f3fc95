"""What OLD and NEW stand for."""

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from opanalysis.load.selection import Selection
from opanalysis.load.sources import Source, open_archive, open_directory
from opanalysis.times import parse_span_ns
from opcore.errors import StoreError


class Operand(NamedTuple):
    sources: list[Source]
    sessions: list[str]
    selection: Selection


def resolve(
    word: str, sources: Callable[[], list[Source]], sessions: list[str], selection: Selection
) -> Operand:
    """Read a word as a session, else a path, else a range. The other arguments fill it in."""
    if os.path.exists(word) and word != ".." and not _is_session(word, sources):
        source = open_directory(word) if os.path.isdir(word) else open_archive(word)
        return Operand([source], sessions, selection)
    if "/" in word or word.endswith(".tar.zst"):
        raise StoreError(f"there is no {word}", hint="give an archive or a session directory")
    if (window := range_of(word)) is None:
        return Operand(sources(), [word], selection)
    since_ns, until_ns = window
    selection = selection._replace(
        since_ns=selection.since_ns if since_ns is None else since_ns,
        until_ns=selection.until_ns if until_ns is None else until_ns,
    )
    return Operand(sources(), sessions, selection)


def range_of(word: str) -> tuple[int | None, int | None] | None:
    """Return the two ends of SINCE..UNTIL, or None for any other operand."""
    if ".." not in word or "/" in word or (word != ".." and os.path.exists(word)):
        return None
    since, _, until = word.partition("..")
    return parse_span_ns(since or None, until or None)


def _is_session(word: str, sources: Callable[[], list[Source]]) -> bool:
    with contextlib.suppress(StoreError):
        return "/" not in word and any(word in source.sessions() for source in sources())
    return False
