"""One binary's sample file: which image it is, and its counts by key and time slice."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from opcore.digest import sha256_hex
from opcore.store import blocks
from opcore.store.blocks import Block
from opcore.store.histogram import Histogram
from opcore.store.stacks import Stacks

MAGIC = b"OPCTLSMP"
SUFFIX = ".samples"
IMAGE_BLOCK, COUNTS_BLOCK, NAMES_BLOCK = 1, 2, 4
ANON_IMAGE = "[anon]"


class Image(NamedTuple):
    """One build of a binary. Without a `build`, the file could not be reached in time.

    `symbols` and `binary` are the SHA-256 names of what was kept of it.
    """

    path: str
    build: str | None = None
    symbols: str | None = None
    binary: str | None = None


class Key(NamedTuple):
    """What a count is about, beside its image, owner, time slice and offset.

    None means not recorded.
    """

    event: str
    app: str
    cgroup: str | None = None
    job: str | None = None
    guest: str | None = None
    pid: int | None = None
    process_start_ns: int | None = None
    thread: int | None = None
    cpu: int | None = None
    rank: int | None = None


# A pid, and when it started.
Process = tuple[int | None, int | None]

_TEXT_COLUMNS = frozenset({"event", "app", "cgroup", "job", "guest"})


def file_name(image: Image) -> str:
    """A name that tells a person which binary it is, and is unique to the build."""
    label = re.sub(r"[^A-Za-z0-9_.+-]", "_", os.path.basename(image.path.strip("[]")))
    label = label[:100].lstrip(".-") or "image"
    identity = b"\0".join(os.fsencode(part or "") for part in image)
    return f"{label}-{sha256_hex([identity])[:20]}{SUFFIX}"


def encode_start(image: Image, sequence: int) -> bytes:
    """What a new file begins with."""
    return blocks.preamble(MAGIC) + blocks.encode_block(IMAGE_BLOCK, sequence, _encode_image(image))


def _encode_image(image: Image) -> dict[str, Any]:
    return image._asdict() | {"path": os.fsencode(image.path)}


def encode_counts(
    sequence: int, start_ns: int, duration_ns: int, series: Mapping[Key, Histogram]
) -> bytes:
    """A block of one time slice. Each column has a value for each series, or one for all."""
    tags = (*Key._fields, "offsets", "samples", "events", "period", "stacks")
    images: dict[Image, int] = {}
    rows = [
        (
            *map(_to_stored, key),
            *counts.encode(),
            counts.stacks.encode(images) if counts.stacks else None,
        )
        for key, counts in series.items()
    ]
    content: dict[str, Any] = {"series": len(rows)}
    if images:
        content["images"] = list(map(_encode_image, images))
    for tag, values in zip(tags, zip(*rows, strict=True), strict=True):
        if any(value != values[0] for value in values):
            content[tag] = values
        elif values[0] is not None:
            content[tag] = values[0]
    return blocks.encode_block(COUNTS_BLOCK, sequence, content, start_ns, duration_ns)


def decode_counts(block: Block) -> list[tuple[Key, Histogram]]:
    """The series of a block. Columns of a later opctl are passed over. Raises ValueError."""
    content = block.content()
    count = content.get("series")
    if not isinstance(count, int) or not 0 <= count <= 1 << 22:
        raise ValueError("implausible number of series")

    def column(tag: str, kind: type) -> list[Any]:
        stored = content.get(tag)
        values = stored if isinstance(stored, list) else [stored] * count
        if len(values) != count or not set(map(type, values)) <= {kind, type(None)}:
            raise ValueError(f"malformed column {tag}")
        if tag in _TEXT_COLUMNS:
            return [value if value is None else os.fsdecode(value) for value in values]
        return values

    key_columns = (column(tag, bytes if tag in _TEXT_COLUMNS else int) for tag in Key._fields)
    keys = [Key(*values) for values in zip(*key_columns, strict=True)]
    if any(key.event is None or key.app is None for key in keys):
        raise ValueError("a series has no event or no application")
    try:
        histograms = list(
            map(
                Histogram.decode,
                column("offsets", bytes),
                column("samples", bytes),
                column("events", bytes),
                (period or 0 for period in column("period", int)),
            )
        )
        if images := _images_in(content):
            for histogram, stacks in zip(histograms, column("stacks", bytes), strict=True):
                histogram.stacks = Stacks.decode(stacks, images) if stacks else None
        return list(zip(keys, histograms, strict=True))
    except (TypeError, OverflowError) as error:
        raise ValueError("malformed counts") from error


def _images_in(content: dict[str, Any]) -> list[Image]:
    """The images that a block's stacks pass through."""
    listed = content.get("images", [])
    if not isinstance(listed, list):
        raise ValueError("malformed images")
    return list(map(_image_from, listed))


def encode_names(sequence: int, process: Process, names: Mapping[int, str]) -> bytes:
    """What a process's perf map called the addresses that were sampled up to this flush."""
    content = {
        "pid": process[0],
        "process_start_ns": process[1],
        "offsets": list(names),
        "names": [os.fsencode(name) for name in names.values()],
    }
    return blocks.encode_block(NAMES_BLOCK, sequence, content)


def _decode_names(block: Block) -> tuple[Process, dict[int, str]]:
    content = block.content()
    try:
        start_ns = content["process_start_ns"]
        process = int(content["pid"]), None if start_ns is None else int(start_ns)
        offsets, names = map(int, content["offsets"]), map(os.fsdecode, content["names"])
        return process, dict(zip(offsets, names, strict=True))
    except (KeyError, TypeError) as error:
        raise ValueError("malformed names") from error


def _to_stored(value: object) -> object:
    return os.fsencode(value) if isinstance(value, str) else value


@dataclass
class SampleFile:
    """The committed part of a sample file. `damage` grows as blocks are decoded."""

    image: Image | None
    blocks: list[Block]
    damage: list[str]

    @classmethod
    def parse(cls, data: bytes, name: str, committed: int) -> "SampleFile":
        """Blocks after flush number `committed` are unfinished work, and are left out."""
        scan = blocks.scan(data, MAGIC, name)
        if scan.torn_sequence is not None and scan.torn_sequence <= committed:
            scan.damage.append(f"the file is cut short after byte {scan.torn_at}")
        counted = [block for block in scan.blocks if block.sequence <= committed]
        image = _decode_image(counted[0]) if counted else None
        if counted and image is None:
            scan.damage.append("the name of its image is lost")
            image = Image(f"[damaged {os.path.basename(name).removesuffix(SUFFIX)}]")
        return cls(image, counted, scan.damage)

    def series(
        self, since_ns: int | None = None, until_ns: int | None = None
    ) -> Iterator[tuple[Block, Key, Histogram]]:
        """The counts of every time slice that overlaps the given span."""
        for block in self.blocks:
            if (
                block.kind != COUNTS_BLOCK
                or (since_ns is not None and block.start_ns + block.duration_ns <= since_ns)
                or (until_ns is not None and block.start_ns >= until_ns)
            ):
                continue
            try:
                decoded = decode_counts(block)
            except ValueError as error:
                self._note_unreadable(block, error)
                continue
            for key, histogram in decoded:
                yield block, key, histogram

    def cited_images(self) -> set[Image]:
        """Its own image, and those of the callers in its stacks."""
        cited = {self.image} if self.image else set()
        for block in self.blocks:
            if block.kind == COUNTS_BLOCK:
                with contextlib.suppress(ValueError):
                    cited.update(_images_in(block.content()))
        return cited

    def names_for(self, sequence: int, key: Key, histogram: Histogram) -> dict[int, str]:
        """The JIT names of a series. Code moves, so each is the first given from its flush on."""
        history = self._names.get((key.pid, key.process_start_ns))
        if not history:
            return {}
        names = {}
        for offset, _, _ in histogram.items():
            given = history.get(offset, ())
            if name := next((name for until, name in given if until >= sequence), None):
                names[offset] = name
        return names

    @cached_property
    def _names(self) -> dict[Process, dict[int, list[tuple[int, str]]]]:
        found: dict[Process, dict[int, list[tuple[int, str]]]] = {}
        for block in self.blocks:
            if block.kind == NAMES_BLOCK:
                try:
                    process, names = _decode_names(block)
                except ValueError as error:
                    self._note_unreadable(block, error)
                    continue
                history = found.setdefault(process, {})
                for offset, name in names.items():
                    history.setdefault(offset, []).append((block.sequence, name))
        return found

    def _note_unreadable(self, block: Block, error: ValueError) -> None:
        self.damage.append(f"the block at byte {block.position} is unreadable: {error}")


def _decode_image(block: Block) -> Image | None:
    try:
        return _image_from(block.content()) if block.kind == IMAGE_BLOCK else None
    except ValueError:
        return None


def _image_from(content: object) -> Image:
    fields = content if isinstance(content, dict) else {}
    path, *rest = (fields.get(name) for name in Image._fields)
    if not isinstance(path, bytes) or not all(isinstance(part, str | None) for part in rest):
        raise ValueError("malformed image")
    return Image(os.fsdecode(path), *rest)
