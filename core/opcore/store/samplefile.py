"""One binary's sample file: which image it is, and its counts by key and time slice."""

import bisect
import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from operator import itemgetter
from typing import Any

import msgpack

from opcore.digest import sha256_hex
from opcore.model import paths
from opcore.model.frames import SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.jit_callers import caller_addresses, has_jit_frames, with_caller_names
from opcore.model.keys import Key, Process
from opcore.model.stacks import Stacks
from opcore.store import blocks
from opcore.store.blocks import Block, Header, Reader

MAGIC = b"OPCTLSMP"
SUFFIX = ".samples"
IMAGE_BLOCK, COUNTS_BLOCK, NAMES_BLOCK, SUMMARY_BLOCK = 1, 2, 4, 5

_TEXT_COLUMNS = frozenset(
    name for name, kind in Key.__annotations__.items() if isinstance("", kind)
)
_COLUMNS = (*Key._fields, "offsets", "samples", "events", "period", "stacks", "names")
_FRAME_TABLE_KEYS = frozenset({*Image._fields, "function", "first_line"})
# Each series decodes its own copy of these, even where one value stands for all.
_COUNT_COLUMNS = ("offsets", "samples", "events", "stacks", "names")
# Up to this size, such a value costs no more than the series does anyway.
_SMALL_VALUE_BYTES = 16
# The least that a frame of a series takes where it has a tree of its own.
_FRAME_BYTES = 4


def file_name(image: Image) -> str:
    """Return a name that tells a person which binary it is, and is unique to the build."""
    label = re.sub(r"[^A-Za-z0-9_.+-]", "_", os.path.basename(image.path.strip("[]")))
    label = label[:100].lstrip(".-") or "image"
    identity = b"\0".join(os.fsencode(part or "") for part in image)
    return f"{label}-{sha256_hex([identity])[:20]}{SUFFIX}"


def encode_start(image: Image, sequence: int) -> bytes:
    """Return the preamble and the image block, with which a new file begins."""
    return blocks.preamble(MAGIC) + blocks.encode_block(IMAGE_BLOCK, sequence, _encode_image(image))


def _encode_image(image: Image | SymbolicFunction) -> dict[str, Any]:
    if isinstance(image, SymbolicFunction):
        function = {"function": os.fsencode(image.name), "first_line": image.first_line}
        return _encode_image(image.image) | function
    return image._asdict() | {"path": os.fsencode(image.path)}


def encode_counts(
    sequence: int,
    start_ns: int,
    duration_ns: int,
    series: Mapping[Key, Histogram],
    tree: Stacks | None = None,
) -> bytes:
    """Return a block of one time slice. A column has a value for each series, or one for all.

    With a shared `tree`, the histograms count by the numbers of its stacks.
    """
    images: dict[Image | SymbolicFunction, int] = {}
    rows = [
        (
            *map(_to_stored, key),
            *counts.encode(),
            stacks.encode(images) if (stacks := counts.stacks) else None,
            _encode_given(counts.names) if counts.names else None,
        )
        for key, counts in series.items()
    ]
    content: dict[str, Any] = {"series": len(rows)}
    if tree:
        content["tree"] = tree.encode(images)
    if images:
        content["images"] = list(map(_encode_image, images))
    for tag, values in zip(_COLUMNS, zip(*rows, strict=True), strict=True):
        # A list lets the block's size say how much a reader will have to decode.
        is_large = len(values) > 1 and tag in _COUNT_COLUMNS and _excess_of(values[0])
        if is_large or any(value != values[0] for value in values):
            content[tag] = values
        elif values[0] is not None:
            content[tag] = values[0]
    return blocks.encode_block(COUNTS_BLOCK, sequence, content, start_ns, duration_ns)


def encode_stacks(stacks: Stacks) -> dict[str, Any]:
    """Return a tree with its frame table, for a message."""
    images: dict[Image | SymbolicFunction, int] = {}
    return {"stacks": stacks.encode(images), "images": list(map(_encode_image, images))}


def decode_stacks(message: Mapping[str, Any]) -> Stacks:
    """Undo `encode_stacks`, after the protocol has made text of its bytes. Raises ValueError."""
    images = [
        {
            name: os.fsencode(value) if name in ("path", "function") else value
            for name, value in one.items()
        }
        for one in message["images"]
    ]
    return Stacks.decode(os.fsencode(message["stacks"]), _frame_table({"images": images}))


def decode_counts(block: Block, *, is_strict: bool = False) -> list[tuple[Key, Histogram]]:
    """Return the series of a block. Raises ValueError.

    Columns of a later opctl are passed over, unless it `is_strict`, as whoever rewrites must be.
    """
    content = block.content()
    if is_strict and _has_unknown_keys(content):
        raise ValueError("it has columns of a later opctl")
    count = content.get("series")
    if not isinstance(count, int) or not 0 <= count <= 1 << 22:
        raise ValueError("implausible number of series")
    if count > 1:
        # No two series have the same key, so some column has a value for each.
        if not any(
            isinstance(values, list) and len(values) == count for values in content.values()
        ):
            raise ValueError("implausible number of series")
        block.charge(count * sum(_excess_of(content.get(tag)) for tag in _COUNT_COLUMNS))

    def column(tag: str, kind: type) -> list[Any]:
        stored = content.get(tag)
        if stored is None or type(stored) is kind:  # One value for all, as most columns have.
            is_text = tag in _TEXT_COLUMNS
            return [
                os.fsdecode(stored) if is_text and isinstance(stored, bytes) else stored
            ] * count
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
        images = _frame_table(content)
        if "tree" in content:
            tree = Stacks.decode(content["tree"], images)
            block.charge(unshared_bytes(tree, histograms))
            for numbers in column("offsets", bytes):
                paths.check_numbers(tree, numbers)
            histograms = [Histogram.sharing(tree, by_stack) for by_stack in histograms]
        elif images:
            for histogram, stacks in zip(histograms, column("stacks", bytes), strict=True):
                histogram.stacks = Stacks.decode(stacks, images) if stacks else None
        if "names" in content:
            for histogram, names in zip(histograms, column("names", bytes), strict=True):
                histogram.names = _decode_given(names) if names else None
        return list(zip(keys, histograms, strict=True))
    except (TypeError, OverflowError, msgpack.UnpackException) as error:
        raise ValueError("malformed counts") from error


def unshared_bytes(tree: Stacks, series: Iterable[Histogram]) -> int:
    """Return a bound on what a block's series would take if each had its part of a shared tree."""
    depth = paths.depth_of(tree)
    return _FRAME_BYTES * sum(min(len(by_stack) * depth, len(tree)) for by_stack in series)


def _has_unknown_keys(content: dict[str, Any]) -> bool:
    listed = content.get("images")
    return bool(content.keys() - {"series", "images", "tree", *_COLUMNS}) or any(
        isinstance(fields, dict) and fields.keys() - _FRAME_TABLE_KEYS
        for fields in (listed if isinstance(listed, list) else ())
    )


def _excess_of(value: object) -> int:
    return max(len(value) - _SMALL_VALUE_BYTES, 0) if isinstance(value, bytes) else 0


def _encode_given(names: dict[int, str]) -> bytes:
    return bytes(msgpack.packb([list(names), list(map(os.fsencode, names.values()))]))


def _decode_given(data: bytes) -> dict[int, str]:
    offsets, names = msgpack.unpackb(data)
    return dict(zip(map(int, offsets), map(os.fsdecode, names), strict=True))


def _frame_table(content: dict[str, Any]) -> list[Image | SymbolicFunction]:
    listed = content.get("images", [])
    if not isinstance(listed, list):
        raise ValueError("malformed images")
    return list(map(_image_or_function, listed))


def _image_or_function(fields: dict[str, Any]) -> Image | SymbolicFunction:
    image = _image_from(fields)
    if "function" not in fields:
        return image
    name, first_line = fields["function"], fields.get("first_line", 0)
    if not (isinstance(name, bytes) and type(first_line) is int and first_line >= 0):
        raise ValueError("malformed function")
    return SymbolicFunction(image, os.fsdecode(name), first_line)


def images_in(content: dict[str, Any]) -> list[Image]:
    """Return the images that a block's stacks pass through."""
    return [each if isinstance(each, Image) else each.image for each in _frame_table(content)]


def images_at(reader: Reader, header: Header) -> list[Image]:
    """Return the images that one block names: the file's own, or those of its stacks."""
    if header.kind in (IMAGE_BLOCK, COUNTS_BLOCK) and (block := reader.block(header)):
        with contextlib.suppress(ValueError):
            content = block.content()
            return [_image_from(content)] if header.kind == IMAGE_BLOCK else images_in(content)
    return []


def encode_names(
    sequence: int, process: Process, names: Mapping[int, str], *, callers_only: bool = False
) -> bytes:
    """Return a block of a process's JIT names, for the addresses stored up to this flush.

    It is for `callers_only` in the file of any image but `[anon]`, whose offsets are no addresses.
    """
    content: dict[str, object] = {
        "pid": process[0],
        "process_start_ns": process[1],
        "offsets": list(names),
        "names": [os.fsencode(name) for name in names.values()],
    }
    if callers_only:
        content["callers_only"] = True
    return blocks.encode_block(NAMES_BLOCK, sequence, content)


def _decode_names(block: Block) -> tuple[Process, dict[int, str], bool]:
    content = block.content()
    try:
        start_ns = content["process_start_ns"]
        process = int(content["pid"]), None if start_ns is None else int(start_ns)
        offsets, names = map(int, content["offsets"]), map(os.fsdecode, content["names"])
        return process, dict(zip(offsets, names, strict=True)), bool(content.get("callers_only"))
    except (KeyError, TypeError, OverflowError) as error:
        raise ValueError("malformed names") from error


class NameHistory:
    """A file's names blocks. Code moves, so a count takes the first name from its flush on."""

    def __init__(self) -> None:
        # Each name of an address, with the last flush that gave it.
        self._given: dict[Process, dict[int, list[tuple[int, str]]]] = {}
        self._callers_only = False
        self.size = 0

    def add(self, block: Block) -> None:
        """Add a names block. They must come in the order of the file. Raises ValueError."""
        process, names, callers_only = _decode_names(block)
        self._callers_only |= callers_only
        addresses = self._given.setdefault(process, {})
        for offset, name in names.items():
            given = addresses.setdefault(offset, [])
            if given and given[-1][1] == name:
                given[-1] = block.sequence, name
            else:
                given.append((block.sequence, name))
                self.size += 1

    def names_for(self, sequence: int, key: Key, histogram: Histogram) -> dict[int, str]:
        """Return a series' names. An empty one means none; an address left out may yet get one."""
        names = dict(histogram.names or ())
        if self._callers_only or not self._given or len(names) >= len(histogram):
            return names
        return self._look_up(sequence, key, lambda: map(itemgetter(0), histogram.items())) | names

    def caller_names_for(self, sequence: int, key: Key, histogram: Histogram) -> dict[int, str]:
        """Return the same for the callers in a series' stacks."""
        return self._look_up(sequence, key, lambda: caller_addresses(histogram.stacks))

    def _look_up(
        self, sequence: int, key: Key, addresses: Callable[[], Iterable[int]]
    ) -> dict[int, str]:
        own = self._given.get((key.pid, key.process_start_ns), {})
        return {
            address: given[bisect.bisect_left(given, (sequence, ""))][1]
            for address in (addresses() if own else ())
            if (given := own.get(address)) and given[-1][0] >= sequence
        }


def _to_stored(value: object) -> object:
    return os.fsencode(value) if isinstance(value, str) else value


class SampleFile:
    """The committed part of a sample file. `damage` grows as blocks are decoded."""

    def __init__(self, image: Image | None, counted: list[Block], damage: list[str]) -> None:
        self.image, self.blocks, self.damage = image, counted, damage

    @classmethod
    def parse(cls, data: bytes, name: str, committed: int) -> "SampleFile":
        return cls.read(Reader.of_bytes(data, MAGIC, name), committed)

    @classmethod
    def read(
        cls,
        reader: Reader,
        committed: int,
        is_wanted: Callable[[Header], bool] | None = None,
    ) -> "SampleFile":
        """Read the blocks up to flush number `committed`. Later ones are unfinished work.

        Counts that are not wanted are neither read nor checked.
        """
        headers = []
        for header in reader.headers():
            if header.kind == SUMMARY_BLOCK:
                # Compaction may have merged a later flush into ours since the journal was read.
                committed = max(committed, header.sequence)
            if header.kind != COUNTS_BLOCK or not is_wanted or is_wanted(header):
                headers.append(header)
        if reader.torn_sequence is not None and reader.torn_sequence <= committed:
            reader.damage.append(f"the file is cut short after byte {reader.torn_at}")
        finished = (header for header in headers if header.sequence <= committed)
        counted = list(filter(None, map(reader.block, finished)))
        image = decode_image(counted[0]) if counted else None
        if counted and image is None:
            reader.damage.append("the name of its image is lost")
            image = Image(f"[damaged {os.path.basename(reader.name).removesuffix(SUFFIX)}]")
        return cls(image, counted, reader.damage)

    def series(self) -> Iterator[tuple[Block, Key, Histogram]]:
        for block in self.blocks:
            if block.kind != COUNTS_BLOCK:
                continue
            try:
                decoded = decode_counts(block)
            except ValueError as error:
                self._note_unreadable(block, error)
                continue
            for key, histogram in decoded:
                yield block, key, histogram

    def names_for(self, sequence: int, key: Key, histogram: Histogram) -> dict[int, str]:
        """Return the JIT names of a series."""
        if not (histogram.names or self._names.size):
            return {}
        names = self._names.names_for(sequence, key, histogram)
        return {offset: name for offset, name in names.items() if name}

    def name_callers(self, sequence: int, key: Key, histogram: Histogram) -> None:
        """Give a series' callers in JIT code their names. Those with none become one frame."""
        stacks = histogram.stacks if has_jit_frames(histogram.stack_tree) else None
        if stacks and (addresses := caller_addresses(stacks)):
            names = self._names.caller_names_for(sequence, key, histogram)
            histogram.stacks = with_caller_names(stacks, dict.fromkeys(addresses, "") | names)

    @cached_property
    def _names(self) -> NameHistory:
        history = NameHistory()
        for block in self.blocks:
            if block.kind == NAMES_BLOCK:
                try:
                    history.add(block)
                except ValueError as error:
                    self._note_unreadable(block, error)
        return history

    def _note_unreadable(self, block: Block, error: ValueError) -> None:
        self.damage.append(f"the block at byte {block.position} is unreadable: {error}")


def decode_image(block: Block) -> Image | None:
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
