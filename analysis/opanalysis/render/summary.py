"""A job's summary as one screen of text."""

import os
import textwrap
from collections.abc import Iterator
from typing import Any

from opanalysis.hosts import abbreviate
from opanalysis.render.columns import align
from opanalysis.render.quantities import (
    SHORT_CORE_SECONDS,
    format_bytes,
    format_command,
    format_core_time,
    format_elapsed,
    format_exit,
)
from opanalysis.reports.rows import Report
from opanalysis.summary.findings import short_name
from opanalysis.times import format_local
from opcore.text import printable, several

_WIDTH = 100
_BAR_WIDTH = 30


def render(summary: Report) -> list[str]:
    lines = [*headline(summary), "", *_categories(summary)]
    if used := list(resources(summary)):
        lines += ["", *used]
    if summary["functions"]:
        rows = [
            [f"{one['percent']:.1f}", short_name(one["symbol"]), os.path.basename(one["image"])]
            for one in summary["functions"]
        ]
        lines += ["", *align([[f"{'%':>5}", "own function", "image"], *rows], right={0})]
    for number, finding in enumerate(summary["findings"], 1):
        saving = format_core_time(finding["seconds"])
        lines += ["", f"{number}. {finding['kind']}: could save {saving}"]
        lines += [*_wrapped(finding["text"], "   "), *_wrapped(without_command(finding), "   ")]
        lines.append(printable(f"   See: {finding['evidence']['command']}"))
    for note in summary["notes"]:
        lines += ["", *_wrapped(f"Note: {note}")]
    return lines


def without_command(finding: dict[str, Any]) -> str:
    """Return a finding's advice, without the command that shows more."""
    return str(finding["advice"]).removesuffix(f" See: {finding['evidence']['command']}")


def headline(summary: Report) -> list[str]:
    """Return the first lines: what ran, how its allocation was used, and the verdict."""
    return list(map(printable, [_title(summary), _usage(summary), _verdict(summary)]))


def _title(summary: Report) -> str:
    if command := summary["command"]:
        title = f"Recording of {format_command(command)}"
    else:
        title = f"Job {summary['job']}" if summary["job"] else "Samples"
        title += f" on {summary['cluster']}" if summary["cluster"] else ""
        title += f" of {summary['user']}"
        title += f": {os.path.basename(summary['app'])}" if summary["app"] else ""
    hosts = summary["hosts"]
    title += f", on {several(len(hosts), 'host') if hosts[3:] else abbreviate(hosts)}" * bool(hosts)
    if summary["start"]:
        title += f", from {format_local(summary['start'])}"
    if status := summary["exit_status"]:
        title += f", {'ended by' if status < 0 else 'exit status'} {format_exit(status)}"
    if kills := summary["memory"]["oom_kills"]:
        title += f", {several(kills, 'OOM kill')}"
    return title + (", not finished" if summary["is_running"] else "")


def _usage(summary: Report) -> str:
    whole = _whole(summary)
    if summary["used_percent"] is None:
        elapsed = summary["elapsed_seconds"]
        during = "" if elapsed is None else f" in {format_elapsed(elapsed)}"
        return f"Sampled {format_core_time(whole)}{during}; the allocation is not known"
    useful = summary["useful_percent"]
    return (
        f"{several(summary['cpus'], 'CPU')} for {format_elapsed(summary['elapsed_seconds'])} = "
        f"{format_core_time(whole)}: {summary['used_percent']:.0f}% used, "
        f"{'an unknown part' if useful is None else f'{useful:.0f}%'} useful"
    )


def _verdict(summary: Report) -> str:
    if findings := summary["findings"]:
        saving = sum(finding["seconds"] for finding in findings)
        kinds = ", ".join(finding["kind"] for finding in findings)
        share = 100 * saving / (_whole(summary) or 1)
        if share < 1:
            return f"Findings: {kinds}, which cost little here"
        return f"Findings: {kinds}; could save {format_core_time(saving)}, or {share:.0f}%"
    return (
        "No findings"
        if summary["has_enough_samples"]
        else "Too few samples of its time for a verdict"
    )


def _whole(summary: Report) -> float:
    return float(sum(filter(None, summary["seconds"].values())))


def _categories(summary: Report) -> list[str]:
    whole = _whole(summary) or 1
    decimals = next((n for n in range(5) if whole / 3600 * 10**n >= 300), 5)
    is_short = whole < SHORT_CORE_SECONDS
    rows = [
        [
            name,
            f"{seconds / 3600:,.{decimals}f}",
            *[f"{seconds:.1f}"] * is_short,
            f"{100 * seconds / whole:.1f}",
            "#" * round(_BAR_WIDTH * seconds / whole),
        ]
        for name, seconds in summary["seconds"].items()
        if seconds and seconds / whole >= 0.0005
    ]
    titles = ["category", "core-hours", *["core-seconds"] * is_short, "%", ""]
    return align([titles, *rows], right=range(1, len(titles) - 1))


def resources(summary: Report) -> Iterator[str]:
    memory, io = summary["memory"], summary["io"]
    if summary["ipc"] is not None:
        yield f"IPC:      {summary['ipc']:.2f} instructions per cycle"
    if peak := memory["peak_bytes"]:
        text = f"Memory:   {format_bytes(peak)} at its peak"
        if limit := memory["limit_bytes"]:
            text += f", {100 * peak / limit:.0f}% of the limit of {format_bytes(limit)}"
        if memory["oom_kills"]:
            text += "; it needs a larger `#SBATCH --mem`"
        yield text
    if io["read_calls"] is not None:
        yield f"I/O:      {_transfer('read', 'read', io)}, {_transfer('wrote', 'write', io)}"


def _transfer(verb: str, name: str, io: dict[str, Any]) -> str:
    calls = several(io[f"{name}_calls"] or 0, "call")
    return f"{verb} {format_bytes(io[f'{name}_bytes'] or 0)} in {calls}"


def _wrapped(text: str, indent: str = "") -> list[str]:
    """Wrap a paragraph, but not within `code`, which users copy."""
    parts = printable(text).split("`")
    parts[1::2] = [part.replace(" ", "\0") for part in parts[1::2]]
    wrapper = textwrap.TextWrapper(_WIDTH, indent, indent, break_long_words=False)
    wrapper.break_on_hyphens = False
    return [line.replace("\0", " ") for line in wrapper.wrap("`".join(parts))]
