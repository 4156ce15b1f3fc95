"""The list that gathers a command's warnings, and folds many like ones into one."""

import re
from collections.abc import Collection, Iterable
from typing import Any, Self

_MOST_ALIKE = 5
_MOST_NAMED = 3
# A path may hold spaces, so a subject reaches to the verb or the colon that follows it.
_SUBJECT = re.compile(r"[/\[].*?(?=: | (?:has|lacks|gets|is|was|may|does) )")
_PARTICULAR = re.compile(r"[/\[\d]")


class Warnings(list[str]):
    """Each warning is listed once. Over five that differ only in paths and numbers become one."""

    def __init__(self, warnings: Iterable[str] = ()) -> None:
        super().__init__()
        self._kinds: dict[str, dict[str, None]] = {}
        self.extend(warnings)

    def append(self, warning: str) -> None:
        alike = self._kinds.setdefault(_kind(warning), {})
        if warning in alike and (len(alike) > _MOST_ALIKE or warning in self):
            return
        before = _folded(alike)
        alike[warning] = None
        if len(alike) <= _MOST_ALIKE:
            super().append(warning)
            return
        at = next((index for index, listed in enumerate(self) if listed in before), len(self))
        self[at:] = [*_folded(alike), *(listed for listed in self[at:] if listed not in before)]

    def extend(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.append(warning)

    def __iadd__(self, warnings: Iterable[str]) -> Self:  # type: ignore[override,misc]
        self.extend(warnings)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Warnings, (unfolded(self),)


def unfolded(warnings: list[str]) -> list[str]:
    """Return every warning, those that were folded too."""
    if not isinstance(warnings, Warnings):
        return list(warnings)
    groups = (alike for alike in warnings._kinds.values() if len(alike) > _MOST_ALIKE)
    members = {_folded(alike)[0]: alike for alike in groups}
    return [one for listed in warnings for one in members.get(listed, [listed])]


def without_images(warnings: list[str], paths: Collection[str]) -> Warnings:
    """Return the warnings whose subject is none of these images."""
    return Warnings(one for one in unfolded(warnings) if subject_of(one) not in paths)


def subject_of(warning: str) -> str | None:
    """Return the path, or the name in brackets, with which a warning begins."""
    match = _SUBJECT.match(warning)
    return match[0] if match else None


def _kind(warning: str) -> str:
    words = warning.removeprefix(subject_of(warning) or "").split()
    return " ".join("*" if _PARTICULAR.search(word) else word for word in words)


def _folded(alike: dict[str, None]) -> list[str]:
    if len(alike) <= _MOST_ALIKE:
        return list(alike)
    listed = iter(alike)
    first = next(listed)
    subjects = dict.fromkeys(filter(None, (subject_of(next(listed)) for _ in range(_MOST_NAMED))))
    such_as = f", such as of {', '.join(subjects)}" if subjects else ""
    return [f"{first} (and {len(alike) - 1:,} more like it{such_as})"]
