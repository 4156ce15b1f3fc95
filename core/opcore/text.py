"""Wording that several commands share, and the escaping of untrusted names."""

from __future__ import annotations

import os

from opcore.errors import OpctlError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

# Each counter of the accounting: what it is a part of, and what it means.
_REASONS = {
    "filtered_image": ("filtered", "in other images"),
    "filtered_pid": ("filtered", "in other processes"),
    "filtered_idle": ("filtered", "idle"),
    "filtered_outside_namespace": ("filtered", "idle or outside this PID namespace"),
    "dropped_table_full": ("dropped", "for want of room in memory"),
    "dropped_records_lost": (
        "dropped",
        "of processes that lost records left unknown to the filter",
    ),
    "dropped_store_behind": ("dropped", "while the store could not be written"),
    "dropped_by_reset": ("dropped", "by a reset while the store could not be written"),
    "expired": ("expired", "of those stored, under --retention or --max-disk"),
    "unknown_no_mapping": ("unknown", "at addresses with no known mapping"),
    "unknown_records_lost": ("unknown", "taken while process records were lost"),
    "unknown_file_gone": ("unknown", "in files that had gone, or could not be read in time"),
    "truncated_no_information": ("cut", "in code with no unwind information"),
    "truncated_copy_ended": ("cut", "where the copy of the stack ended (raise --stack-size)"),
    "truncated_unreadable": ("cut", "at a part of the stack that the kernel could not copy"),
    "truncated_too_deep": ("cut", "for being too deep"),
    "truncated_bad_frame": ("cut", "at a frame that led to no code"),
    "truncated_table_late": ("cut", "before a file's unwind table was ready"),
    "truncated_no_room": ("cut", "for want of room in memory"),
    "lost": ("kernel", "samples lost to a full ring (raise --buffer-size)"),
    "lost_without_overflow": ("note", "counted as lost by the kernel, though no ring was full"),
    "lost_to_bpf": ("note", "skipped by the kernel, as samples are while other BPF code runs"),
    "lost_by_hardware": ("kernel", "samples lost by the hardware"),
    "lost_process_records": ("kernel", "process records lost"),
    "lossy_flushes": ("lost", "flushes found that the machine had lost samples, perhaps yours"),
    "throttles": ("kernel", "times throttled, so totals are low (lower --frequency)"),
    "multiplexed": (
        "scaled",
        "samples were taken while their event was multiplexed, and their costs are scaled up",
    ),
    "multiplexed_flushes": (
        "scaled",
        "flushes found events multiplexed, perhaps yours, whose costs are then scaled up",
    ),
    "off_counter_ms": (
        "counter",
        "ms in which an event had no counter and no sample stands in, so some totals may be low",
    ),
    "starved_flushes": (
        "counter",
        "flushes found an event left without a counter, so your totals may be low",
    ),
    "corrupt_batches": ("kernel", "batches of records unreadable"),
}
WITHOUT_BPF = (
    "reading them needs BPF, so record as root or on a node where the opctl service runs; "
    "from Python 3.12, `python -X perf` gives the functions without their lines"
)


def printable(name: str) -> str:
    """Escape control characters and undecodable bytes, so a name cannot drive a terminal."""
    if name.isprintable():
        return name
    return "".join(
        character
        if character.isprintable()
        else "".join(f"\\x{byte:02x}" for byte in os.fsencode(character))
        for character in name
    )


def describe_error(program: str, error: OpctlError) -> str:
    """Return an error as it is printed: the cause on one line, and the cure on the next."""
    text = f"{program}: {printable(error.message)}"
    return f"{text}\n  {printable(error.hint)}" if error.hint else text


def nearest(word: str, choices: list[str]) -> str | None:
    """Return a "did you mean" hint for a misspelt word, if any choice is close."""
    import difflib  # Only failures pay for this import.

    close = difflib.get_close_matches(word, choices, n=3)
    return f"did you mean {' or '.join(close)}?" if close else None


def split_events(text: str) -> list[str]:
    """Split at commas, but not at those between the slashes of pmu/term,term/, or in braces."""
    parts: list[list[str]] = []
    is_inside, braces = False, 0
    for piece in text.split(","):
        if not (is_inside or braces > 0):
            parts.append([])
        parts[-1].append(piece)
        is_inside ^= piece.count("/") % 2 == 1
        braces += piece.count("{") - piece.count("}")
    return [",".join(pieces) for pieces in parts]


def describe_event(event: Mapping[str, Any]) -> str:
    """Return an event's name and rate, and why it was chosen if that needs saying."""
    text = str(event["name"])
    if event.get("frequency"):
        text += f" at {event['frequency']} Hz"
    elif event.get("period"):
        from opcore.model.events import is_clock  # Only events with a period pay for this import.

        text += f" every {event['period']:,}" + " ns" * is_clock(text)
    if event.get("precise"):
        text += f", precise to level {event['precise']}"
    if event.get("group"):
        text += f", in {event['group']}"
    return f"{text} ({event['note']})" if event.get("note") else text


def describe_reasons(
    counters: Mapping[str, int], *, are_totals_low: bool = True
) -> list[tuple[str, str]]:
    """Return a label and a line for each kind of counter that is not zero.

    Pass `are_totals_low=False` if the counters also cover samples that the reader is not shown.
    """
    lines: dict[str, list[str]] = {}
    # That counter is an estimate, and a busy virtual machine always raises it a little.
    least = sum(counters.get(fate, 0) for fate in ("stored", "filtered", "dropped")) // 100
    for name, (label, meaning) in _REASONS.items():
        if counters.get(name, 0) > (least if name == "lost_to_bpf" else 0):
            meaning = meaning if are_totals_low else meaning.replace("are low", "may be low")
            lines.setdefault(label, []).append(f"{counters[name]:,} {meaning}")
    return [(label, ", ".join(parts)) for label, parts in lines.items()]


def several(count: int, noun: str) -> str:
    ending = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"
