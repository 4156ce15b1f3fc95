"""Tells from a line table's lines and columns whether a source's lines have moved.

Compilers put each position at a token. Text that was edited leaves some of them in blank space or
inside a word. So does a source that was preprocessed in a step of its own, as with -save-temps or
nvcc, but there the positions fit no better a few lines further on.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

# Lines of these files reach the compiler through a generator, so positions say little of them.
_GENERATORS = frozenset({"y", "yy", "l", "ll", "pyx", "pxd", "fypp", "s", "asm"})
_C_FAMILY = frozenset({
    "c", "h", "cc", "cp", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "h++", "tcc", "tpp", "ipp",
    "inl",
})  # fmt: skip
_FIXED_FORM = frozenset({"f", "for", "ftn", "f77"})
_FIXED_FORM_WIDTHS = 72, 80, 132
_MAX_SHIFT = 2000
_MAX_SUSPECTS = 40
# How many misfits a shift must cure. One that reaches the end of the file is rarely chance.
_CURED_AT_THE_END, _CURED_INSIDE = 3, 12


class Fit:
    """`positions` are the lines and columns of the file's code. A column is 0 if unknown."""

    def __init__(self, name: str, lines: Sequence[str], positions: Iterable[tuple[int, int]]):
        self._suffix = name.rpartition(".")[2].lower()
        self._lines = lines
        columns = defaultdict(set)
        for line, column in () if self._suffix in _GENERATORS else positions:
            if line > 1:  # Compilers put code that has no place of its own on the first.
                columns[line].add(column)
        self._rows = sorted(columns.items())
        self._misfits = [self._count_misfits(index, 0) for index in range(len(self._rows))]

    def first_misfit(self) -> int | None:
        """Return the first line on which a position is not at a token."""
        pairs = zip(self._rows, self._misfits, strict=True)
        return next((line for (line, _), misfits in pairs if misfits), None)

    def first_moved(self) -> int | None:
        """Return a line whose code is plainly elsewhere now, or is gone."""
        suspects = [index for index, misfits in enumerate(self._misfits) if misfits]
        lost = [i for i in suspects if self._misfits[i] >= len(self._rows[i][1])]
        if len(lost) >= max(_CURED_AT_THE_END, len(self._rows) / 2):
            return self._rows[lost[0]][0]
        for index in suspects[:: -max(len(suspects) // _MAX_SUSPECTS, 1)]:
            line = self._rows[index][0]
            last = min(len(self._lines) - line, _MAX_SHIFT)
            for shift in range(max(1 - line, -_MAX_SHIFT), last + 1):
                if (first := self._start_of_moved_run(index, shift)) is not None:
                    return first
        return None

    def _start_of_moved_run(self, index: int, shift: int) -> int | None:
        """Find the rows around one that all fit with the shift, and judge if that is chance."""
        start = end = index
        while end < len(self._rows) and not self._count_misfits(end, shift):
            end += 1
        if end == index:
            return None
        while start > 0 and not self._count_misfits(start - 1, shift):
            start -= 1
        cured = [i for i in range(start, end) if self._misfits[i]]
        needed = _CURED_AT_THE_END if end == len(self._rows) else _CURED_INSIDE
        return self._rows[cured[0]][0] if sum(self._misfits[i] for i in cured) >= needed else None

    def _count_misfits(self, index: int, shift: int) -> int:
        line, columns = self._rows[index]
        text = self._lines[line + shift - 1] if 0 < line + shift <= len(self._lines) else ""
        if self._has_no_code(text):
            return len(columns) + 2  # Preprocessing keeps lines, so it is no excuse for this.
        if not text.isascii():  # Some compilers count bytes, and some characters.
            return 0
        return sum(not self._is_at_token(text, column) for column in columns if column)

    def _has_no_code(self, text: str) -> bool:
        text = text.lstrip()
        if self._suffix.startswith("f"):
            return not text or (text.startswith("! ") and self._suffix not in _FIXED_FORM)
        return not text or text.startswith("//")

    def _is_at_token(self, text: str, column: int) -> bool:
        before, at = text[max(column - 2, 0) : column - 1], text[column - 1 : column]
        if self._suffix in _C_FAMILY:
            return bool(at.strip()) and not (before and (before + at).replace("_", "a").isalnum())
        # Other languages' compilers also point at a token's end, or just past it.
        is_padding = self._suffix in _FIXED_FORM and column in _FIXED_FORM_WIDTHS
        return is_padding or bool((before + at).strip())
