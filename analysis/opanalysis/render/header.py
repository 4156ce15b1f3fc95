"""The lines above a report's rows: what was read, and what became of the samples."""

import os
from collections.abc import Iterator
from typing import Any

from opanalysis.dimensions import user_name
from opanalysis.hosts import abbreviate
from opanalysis.reports.rows import Report
from opanalysis.times import format_local
from opcore.text import describe_event, describe_reasons, printable, several

_LONGEST_NODE_SET = 80
_MOST_LISTED = 3


def header(report: Report) -> list[str]:
    return [f"{label + ':':<10}{printable(text)}" for label, text in _facts(report)]


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    for text in describe_stores(report.get("stores", [])):
        yield "Store", text
    for event in report["events"]:
        yield "Event", describe_event(event)
    if span := report["span"]:
        yield "Span", f"{format_local(span['start'])} to {format_local(span['end'])}"
    if hosts := report.get("hosts"):
        names = abbreviate(hosts)
        yield "Hosts", f"{len(hosts):,}" + (f": {names}" if len(names) <= _LONGEST_NODE_SET else "")
    if missing := report.get("missing_hosts"):
        yield "Missing", f"{len(missing):,}: {abbreviate(missing)}"
    if pauses := report.get("pauses"):
        yield "Paused", _describe_pauses(pauses)
    accounting = report["accounting"]
    stored = f"{accounting['stored']:,} stored"
    if report["total"] != _held(report):
        stored = f"{report['total']:,} selected of {stored}"
    fates = ", ".join(f"{accounting[fate]:,} {fate}" for fate in ("filtered", "dropped", "lost"))
    if "owner" in report:  # The other fates have no owner.
        yield "Samples", f"{stored}, those of {user_name(report['owner'])} alone"
    else:
        yield "Samples", f"{stored}{'; machine-wide' if _is_wider(report) else ''}, {fates}"
    for part in report.get("stacks", ()):
        event = f" of {part['event']}" if report["events"][1:] else ""
        amount = f"{part['truncated']:,} of {several(part['samples'], 'sample')}{event}"
        yield "Stacks", f"{part['truncated_percent']:.2f}% truncated ({amount})"
    for label, text in describe_accounting(report):
        yield label.capitalize(), text


def describe_stores(stores: list[dict[str, Any]]) -> list[str]:
    """Return a line for each store with its sessions, or one line for many stores."""
    if not stores[_MOST_LISTED:]:
        return [store["path"] + _describe_sessions(store["sessions"]) for store in stores]
    top = os.path.commonpath([store["path"] for store in stores])
    names = dict.fromkeys(name for store in stores for name in store["sessions"])
    return [f"{len(stores):,} in {top}{_describe_sessions(list(names))}"]


def name_sessions(names: list[str]) -> str:
    """Return the names of a few sessions, or the first and last of many."""
    if names[_MOST_LISTED:]:
        return f"{names[0]} to {names[-1]}, {len(names):,} in all"
    return ", ".join(names)


def _describe_sessions(names: list[str]) -> str:
    return f" (session{'s' * bool(names[1:])} {name_sessions(names)})" if names else ""


def describe_accounting(report: Report) -> list[tuple[str, str]]:
    """Return a label and a line for each kind of counter. One that is not of the rows says so."""
    is_wider = _is_wider(report)
    lines = []
    for label, text in describe_reasons(report["accounting"], are_totals_low=not is_wider):
        # Unknown samples are counted in the selection. The line of lossy flushes names the machine.
        if is_wider and label not in ("unknown", "lost"):
            text = f"machine-wide, {text}"
        elif report.get("hidden") and label in ("unknown", "cut"):
            text = f"of all selected samples, shown or not, {text}"
        lines.append((label, text))
    return lines


def _is_wider(report: Report) -> bool:
    return report.get("accounting_scope") == "machine" or report["total"] != _held(report)


def _held(report: Report) -> int:
    return int(report["accounting"]["stored"] - report["accounting"].get("expired", 0))


def _describe_pauses(pauses: list[dict[str, Any]]) -> str:
    ended = [pause["seconds"] for pause in pauses if pause["end"]]
    parts = [f"{several(len(ended), 'time')}, for {sum(ended):,.1f} s"] if ended else []
    parts += [f"since {format_local(pause['start'])}" for pause in pauses if not pause["end"]][:1]
    return f"{', and '.join(parts)}; nothing is sampled while the counters are lent out"
