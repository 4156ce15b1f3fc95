"""Writes the session into a scratch store. Nothing is synced, since it is copied from there."""

import os
from collections import Counter, defaultdict
from typing import Any

import zstandard

from opcore.digest import sha256_hex
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.patterns import is_pseudo
from opcore.store import blocks, journal, kept, layout, samplefile
from opcore.store.entries import (
    Close,
    Flush,
    Off,
    On,
)
from opcore.symboltable import SymbolTable

_SEQUENCE = 1


class Output:
    """`stored` has the samples of each image. perf records no uid, so they have no owner."""

    def __init__(self, scratch: str) -> None:
        self._session = f"{scratch}/{layout.SAMPLES}/{layout.CURRENT}"
        self._files = f"{self._session}/{layout.owner_folder(None)}"
        self._kept = f"{scratch}/{layout.IMAGES}"
        self._pending: dict[tuple[Image, int, int], dict[Key, Histogram]] = defaultdict(dict)
        self.stored: Counter[Image] = Counter()
        for folder in (self._files, self._kept):
            os.makedirs(folder)

    def keep(self, image: Image, symbols: SymbolTable) -> Image:
        # The kernel's table is large, and at the usual level would take a tenth of an import.
        content = zstandard.ZstdCompressor(level=-1).compress(symbols.to_bytes())
        digest = sha256_hex([content])
        with open(f"{self._kept}/{digest}{kept.SUFFIX}", "wb") as file:
            file.write(content)
        return image._replace(symbols=digest)

    def add(self, image: Image, start_ns: int, length_ns: int, key: Key, counts: Histogram) -> None:
        self.stored[image] += counts.samples
        known = self._pending[image, start_ns, length_ns].setdefault(key, counts)
        if known is not counts:
            known.add(counts)
            known.names = (known.names or {}) | (counts.names or {})

    def flush(self) -> None:
        encoded: dict[Image, list[bytes]] = defaultdict(list)
        for (image, *when), series in sorted(self._pending.items(), key=lambda item: item[0][1]):
            encoded[image].append(samplefile.encode_counts(_SEQUENCE, when[0], when[1], series))
        self._pending.clear()
        for image, pieces in encoded.items():
            with open(f"{self._files}/{samplefile.file_name(image)}", "ab") as file:
                if not file.tell():
                    file.write(samplefile.encode_start(image, _SEQUENCE))
                file.writelines(pieces)

    def unidentified(self) -> Counter[str]:
        """The samples of each file whose build is not known."""
        return Counter(
            {i.path: n for i, n in self.stored.items() if not i.build and not is_pseudo(i.path)}
        )

    def finish(
        self, start_ns: int, end_ns: int, facts: dict[str, Any], counters: dict[str, int]
    ) -> None:
        totals = {"stored": self.stored.total(), "unknown_file_gone": self.unidentified().total()}
        counters = {name: min(n, 2**63) for name, n in (counters | totals).items() if n}
        entries = [
            On(time_ns=start_ns, **facts),
            Flush(time_ns=end_ns, counters=counters),
            Off(time_ns=end_ns),
            Close(time_ns=end_ns),
        ]
        with open(f"{self._session}/{journal.FILE_NAME}", "wb") as file:
            file.write(blocks.preamble(journal.MAGIC))
            file.writelines(journal.encode_entry(entry, _SEQUENCE) for entry in entries)
