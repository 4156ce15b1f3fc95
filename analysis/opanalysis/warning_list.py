"""The list that gathers a command's warnings, and collapses many similar ones into one."""

import re
from collections.abc import Collection, Iterable
from typing import Any, Self

_MAX_SIMILAR = 5
_MAX_NAMED = 3
# A path may hold spaces, so a subject reaches to the verb or the colon that follows it.
_SUBJECT = re.compile(r"[/\[].*?(?=: | (?:has|lacks|gets|is|was|may|does) )")
_VARIABLE_WORD = re.compile(r"[/\[\d]")


class Warnings(list[str]):
    """A list without duplicates. Over five that differ only in paths and numbers become one."""

    def __init__(self, warnings: Iterable[str] = ()) -> None:
        super().__init__()
        self._kinds: dict[str, dict[str, None]] = {}
        self.extend(warnings)

    def append(self, warning: str) -> None:
        similar = self._kinds.setdefault(_kind(warning), {})
        if warning in similar and (len(similar) > _MAX_SIMILAR or warning in self):
            return
        before = _collapsed(similar)
        similar[warning] = None
        if len(similar) <= _MAX_SIMILAR:
            super().append(warning)
            return
        at = next((index for index, listed in enumerate(self) if listed in before), len(self))
        self[at:] = [
            *_collapsed(similar),
            *(listed for listed in self[at:] if listed not in before),
        ]

    def extend(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.append(warning)

    def __iadd__(self, warnings: Iterable[str]) -> Self:  # type: ignore[override,misc]
        self.extend(warnings)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Warnings, (uncollapsed(self),)


def uncollapsed(warnings: list[str]) -> list[str]:
    """Return every warning, including those that were collapsed."""
    if not isinstance(warnings, Warnings):
        return list(warnings)
    groups = (similar for similar in warnings._kinds.values() if len(similar) > _MAX_SIMILAR)
    members = {_collapsed(similar)[0]: similar for similar in groups}
    return [one for listed in warnings for one in members.get(listed, [listed])]


def without_images(warnings: list[str], paths: Collection[str]) -> Warnings:
    """Return the warnings whose subject is none of these images."""
    return Warnings(one for one in uncollapsed(warnings) if _subject_of(one) not in paths)


def _subject_of(warning: str) -> str | None:
    """Return the path, or the name in brackets, with which a warning begins."""
    match = _SUBJECT.match(warning)
    return match[0] if match else None


def _kind(warning: str) -> str:
    """Return the warning without its paths and numbers, which is equal for similar ones."""
    words = warning.removeprefix(_subject_of(warning) or "").split()
    return " ".join("*" if _VARIABLE_WORD.search(word) else word for word in words)


def _collapsed(similar: dict[str, None]) -> list[str]:
    if len(similar) <= _MAX_SIMILAR:
        return list(similar)
    listed = iter(similar)
    first = next(listed)
    subjects = dict.fromkeys(filter(None, (_subject_of(next(listed)) for _ in range(_MAX_NAMED))))
    such_as = f", such as of {', '.join(subjects)}" if subjects else ""
    return [f"{first} (and {len(similar) - 1:,} more like it{such_as})"]
