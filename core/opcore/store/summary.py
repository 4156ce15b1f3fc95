"""The block that ends the compacted part of a sample file, and the kept files that a file needs."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opcore.model.images import Image
from opcore.store import blocks, samplefile
from opcore.store.blocks import Header, Reader
from opcore.store.samplefile import COUNTS_BLOCK, IMAGE_BLOCK, SUMMARY_BLOCK

# For each kept file, the end of the last slice that needs it.
References = dict[str, int]


class Summary(NamedTuple):
    """Has the kept files that the stacks before it refer to, which spares decoding them again."""

    sequence: int
    referenced: References

    def encode(self) -> bytes:
        return blocks.encode_block(SUMMARY_BLOCK, self.sequence, {"cited": self.referenced})

    @classmethod
    def read(cls, reader: Reader, header: Header) -> "Summary | None":
        with contextlib.suppress(ValueError):
            block = reader.block(header)
            ends = block.content().get("cited") if block else None
            if isinstance(ends, dict) and all(isinstance(end, int) for end in ends.values()):
                return cls(header.sequence, ends)
        return None


def add_references(referenced: References, images: Iterable[Image], until_ns: int) -> None:
    for image in images:
        for digest in filter(None, (image.symbols, image.binary)):
            referenced[digest] = max(referenced.get(digest, until_ns), until_ns)


def add_stack_references(referenced: References, reader: Reader, header: Header) -> None:
    with contextlib.suppress(ValueError):
        if block := reader.block(header):
            add_references(referenced, samplefile.images_in(block.content()), header.end_ns)


def gather_references(reader: Reader, referenced: References) -> Iterator[None]:
    """Add the kept files of the file's own image, and of those that its stacks pass through.

    It yields at each block, so that the daemon can flush and serve commands meanwhile.
    """
    own: list[Image] = []
    unsummarised: list[Header] = []
    last_ns = 0
    for header in reader.headers():
        if header.kind == COUNTS_BLOCK:
            unsummarised.append(header)
            last_ns = max(last_ns, header.end_ns)
        elif header.kind == SUMMARY_BLOCK and (summary := Summary.read(reader, header)):
            referenced.update(summary.referenced)
            unsummarised.clear()
        elif header.kind == IMAGE_BLOCK and (block := reader.block(header)):
            own += filter(None, [samplefile.decode_image(block)])
        yield
    for header in unsummarised:
        add_stack_references(referenced, reader, header)
        yield
    add_references(referenced, own, last_ns)


def references(reader: Reader) -> References:
    referenced: References = {}
    for _ in gather_references(reader, referenced):
        pass
    return referenced
