"""The block that ends the compacted part of a sample file, and which kept files a file cites."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opcore.model.images import Image
from opcore.store import blocks, samplefile
from opcore.store.blocks import Header, Reader
from opcore.store.samplefile import COUNTS_BLOCK, IMAGE_BLOCK, SUMMARY_BLOCK

# For each kept file, the end of the last slice that needs it.
Citations = dict[str, int]


class Summary(NamedTuple):
    """Of the blocks before it. `cited` is for their stacks, and spares opening them again."""

    sequence: int
    cited: Citations

    def encode(self) -> bytes:
        return blocks.encode_block(SUMMARY_BLOCK, self.sequence, {"cited": self.cited})

    @classmethod
    def read(cls, reader: Reader, header: Header) -> "Summary | None":
        with contextlib.suppress(ValueError):
            block = reader.block(header)
            cited = block.content().get("cited") if block else None
            if isinstance(cited, dict) and all(isinstance(end, int) for end in cited.values()):
                return cls(header.sequence, cited)
        return None


def cite(cited: Citations, images: Iterable[Image], until_ns: int) -> None:
    for image in images:
        for digest in filter(None, (image.symbols, image.binary)):
            cited[digest] = max(cited.get(digest, until_ns), until_ns)


def cite_stacks(cited: Citations, reader: Reader, header: Header) -> None:
    with contextlib.suppress(ValueError):
        if block := reader.block(header):
            cite(cited, samplefile.images_in(block.content()), header.end_ns)


def gather_citations(reader: Reader, cited: Citations) -> Iterator[None]:
    """Add what was kept of the file's own image, and of those that only its stacks pass through.

    It pauses at each block, since a daemon has more urgent things to do.
    """
    own: list[Image] = []
    unsummarised: list[Header] = []
    last_ns = 0
    for header in reader.headers():
        if header.kind == COUNTS_BLOCK:
            unsummarised.append(header)
            last_ns = max(last_ns, header.end_ns)
        elif header.kind == SUMMARY_BLOCK and (summary := Summary.read(reader, header)):
            cited.update(summary.cited)
            unsummarised.clear()
        elif header.kind == IMAGE_BLOCK and (block := reader.block(header)):
            own += filter(None, [samplefile.decode_image(block)])
        yield
    for header in unsummarised:
        cite_stacks(cited, reader, header)
        yield
    cite(cited, own, last_ns)


def citations(reader: Reader) -> Citations:
    cited: Citations = {}
    for _ in gather_citations(reader, cited):
        pass
    return cited
