"""Short names for functions, of which no two are the same."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from opanalysis.symbols.demangle import shorten

_WORD = re.compile(r"[\w:]+|[*&]+|\S")


def distinct_labels(names: Iterable[str]) -> dict[str, str]:
    """Shorten names. Those that become alike get the first words by which they differ."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[shorten(name)].append(name)
    labels = {}
    for short, listed in alike.items():
        if not listed[1:]:
            labels[listed[0]] = short
            continue
        for name, words in _differences(listed):
            labels[name] = f"{short} [with {' '.join(words)}]" if words else short
    return labels


def _differences(names: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Split the names at the first word that differs, and each part likewise, until one is left."""
    words = {name: _WORD.findall(name) for name in names}
    pending: list[tuple[list[str], int, list[str]]] = [(names, 0, [])]
    while pending:
        part, start, picked = pending.pop()
        columns = zip_longest(*(words[name][start:] for name in part), fillvalue="")
        split = next(((at, c) for at, c in enumerate(columns, start) if len(set(c)) > 1), None)
        if split is None:  # One name, or several that differ only in their spaces.
            yield from ((name, [name] if part[1:] else picked) for name in part)
            continue
        by_word = defaultdict(list)
        for name, word in zip(part, split[1], strict=True):
            by_word[word].append(name)
        for word, some in by_word.items():
            pending.append((some, split[0] + 1, [*picked, word] if word else picked))
