"""Parses and formats the quantities that people type: durations, sizes, counts and lists."""

import re

from opcore.errors import UsageError

SECOND_NS = 1_000_000_000

_QUANTITY = re.compile(r"\s*(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*([A-Za-z]*)\s*", re.ASCII)
_DURATION_UNITS = {
    name: length_ns
    for names, length_ns in (
        ("ms msec", SECOND_NS // 1000),
        ("s sec secs second seconds", SECOND_NS),
        ("m min mins minute minutes", 60 * SECOND_NS),
        ("h hr hour hours", 3600 * SECOND_NS),
        ("d day days", 86400 * SECOND_NS),
        ("w week weeks", 7 * 86400 * SECOND_NS),
        ("y year years", 365 * 86400 * SECOND_NS),
    )
    for name in names.split()
} | {"": SECOND_NS}
# K, KB and KiB all mean 1024: ring and cache sizes are powers of two however they are spelt.
_SIZE_UNITS = {
    letter + suffix: 1024**power
    for power, letter in enumerate("kmgt", start=1)
    for suffix in ("", "b", "ib")
} | {"": 1, "b": 1}
_RATE_UNITS = {"": 1, "hz": 1, "k": 1000, "khz": 1000}
_MAX_LISTED_NUMBERS = 65536


def _scaled(value: object, units: dict[str, int], what: str, examples: str) -> int:
    match = _QUANTITY.fullmatch(str(value)) if isinstance(value, str | int | float) else None
    if match is None or match[2].lower() not in units:
        raise UsageError(f"{value!r} is not {what}", hint=f"write it like {examples}")
    whole, _, fraction = match[1].partition(".")
    scale: int = 10 ** len(fraction)
    return int(whole + fraction) * units[match[2].lower()] // scale


def parse_duration_ns(value: object) -> int:
    """Parse a duration such as `10s`, `10 s` or `1.5h`. A bare number is in seconds."""
    if (match := _QUANTITY.fullmatch(str(value))) and match[2] == "M":  # To systemd it is a month.
        hint = "write m for minutes, or days such as 30d"
        raise UsageError(f"{value!r} could mean minutes or months", hint)
    return _scaled(value, _DURATION_UNITS, "a duration", "500ms, 10s, 5m, 2h or 30d")


def parse_size(value: object) -> int:
    """Parse a number of bytes such as `512K` or `1 GiB`."""
    return _scaled(value, _SIZE_UNITS, "a size", "512K, 64M or 1G")


def parse_rate_hz(value: object) -> int:
    """Parse a rate such as `199` or `10kHz`."""
    return _scaled(value, _RATE_UNITS, "a rate", "199 or 10kHz")


def parse_count(value: object) -> int:
    return _scaled(value, {"": 1}, "a number", "16")


def parse_share_ppm(value: object) -> int:
    """Parse a percentage such as `0.5%` into millionths. A bare number is a percentage too."""
    text = value.strip().removesuffix("%") if isinstance(value, str) else value
    return _scaled(text, {"": 10_000}, "a percentage", "0.5%")


def parse_numbers(value: object) -> tuple[int, ...]:
    """Parse a set of numbers such as `0,2-3`, or a list of such sets."""
    items = value if isinstance(value, list | tuple) else [value]
    numbers: set[int] = set()
    for word in ",".join(map(str, items)).split(",") if items else []:
        match = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", word, re.ASCII)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= _MAX_LISTED_NUMBERS - len(numbers):
            raise UsageError(
                f"{word!r} is not a number or a range", hint="write it like 3 or 0,2-5"
            )
        numbers.update(span)
    return tuple(sorted(numbers))


def format_duration(duration_ns: int) -> str:
    """Return the shortest exact spelling that `parse_duration_ns` reads back."""
    for unit in ("d", "h", "m", "s"):
        if duration_ns and duration_ns % _DURATION_UNITS[unit] == 0:
            return f"{duration_ns // _DURATION_UNITS[unit]}{unit}"
    return f"{duration_ns / 1e6:.6f}".rstrip("0").rstrip(".") + "ms"


def format_share(share_ppm: int) -> str:
    return f"{share_ppm / 10_000:g}%"


def format_size(size: int) -> str:
    """Return the shortest exact spelling that `parse_size` reads back."""
    for unit in "TGMK":
        if size and size % _SIZE_UNITS[unit.lower()] == 0:
            return f"{size // _SIZE_UNITS[unit.lower()]}{unit}"
    return str(size)
