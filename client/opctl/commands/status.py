"""Show the daemon's live settings, and what became of each sample since it started."""

from __future__ import annotations

import argparse
import time

from opcore.errors import UsageError
from opcore.text import describe_event, describe_reasons, printable
from opctl.arguments.control import add_control, add_json, client_for
from opctl.output import print_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from opcore.protocol import Message

_UNMATCHED = {"image": "has matched nothing so far", "pid": "has ended"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)
    add_json(parser)
    parser.add_argument(
        "--prometheus",
        action="store_true",
        help="print metrics for Prometheus; with no daemon, print opctl_up 0 and succeed",
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.prometheus:
        from opctl.prometheus import print_metrics

        if arguments.json:
            raise UsageError("--json and --prometheus exclude each other", hint="give one of them")
        print_metrics(client_for(arguments))
        return
    status = client_for(arguments).status()
    if arguments.json:
        print_json(status)
    else:
        for label, text in _lines(status):
            print(f"{label + ':':<11}{printable(text)}")


def _lines(status: Message) -> Iterator[tuple[str, str]]:
    yield "State", f"{status['state']} (pid {status['pid']})"
    for pause in status.get("pauses", ()):
        holder = f"job {pause['job']}" if pause["job"] else f"pid {pause['pid']}"
        since = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(pause["since"]))
        yield "Pause", f"for {holder}, asked by uid {pause['uid']} at {since}"
    if error := status.get("resume_error"):
        yield "Error", f"cannot resume yet: {error}"
    yield "Directory", status["session_dir"]
    for event in status["events"]:
        yield "Event", describe_event(event)
    if status.get("counted"):
        yield "Counting", ", ".join(status["counted"])
    if settings := status.get("settings"):
        yield from _setting_lines(settings, status["unmatched"])
    samples = status["samples"]
    if status.get("owner") is None:
        yield "Samples", ", ".join(f"{count:,} {fate}" for fate, count in samples.items())
    else:
        own = ", ".join(f"{samples[fate]:,} {fate}" for fate in ("stored", "dropped", "pending"))
        yield "Samples", f"{own} (yours alone, as of the last flush)"
    for label, text in describe_reasons(status["reasons"]):
        yield label.capitalize(), text
    store = status.get("store") or {}
    if store.get("bytes") is not None:
        yield "Store", _describe_store(store)
    if notice := store.get("notice"):
        yield "Notice", notice
    if usage := status.get("usage"):
        yield "Daemon", f"{usage['cpu_seconds']:.2f} s of CPU, {usage['rss_bytes'] / 1e6:.0f} MB"
    if overhead := status.get("overhead"):
        yield from _overhead_lines(overhead)
    errors = status.get("store_error"), store.get("problem"), status.get("count_error")
    for error in filter(None, dict.fromkeys(errors)):
        yield "Error", error


def _describe_store(store: Message) -> str:
    text = f"{store['bytes'] / 1e6:,.1f} MB"
    if store.get("max_bytes"):
        text += f" of {store['max_bytes'] / 1e6:,.1f} MB"
    if store["oldest"] is not None:
        text += time.strftime(", since %Y-%m-%d %H:%M %Z", time.localtime(store["oldest"]))
    return text + (f", {store['expired']:,} samples expired" if store["expired"] else "")


def _overhead_lines(overhead: Message) -> Iterator[tuple[str, str]]:
    sampling = f"{overhead['sampling_percent']:.3f}% sampling"
    if overhead["sample_ns"]:
        sampling += f" at {overhead['sample_ns'] / 1000:.1f} us a sample"
    parts = f"{sampling}, {overhead['daemon_percent']:.3f}% the daemon"
    yield "Overhead", f"{overhead['percent']:.3f}% of busy CPUs: {parts}"
    if budget := overhead["budget_percent"]:
        rate = overhead["rate_percent"]
        text = f"{budget:g}%, " + ("exceeded" if overhead["percent"] > budget else "kept")
        text += " at the full rate" if rate == 100 else f" at {rate:.3g}% of the rate asked for"
        yield "Budget", text


def _setting_lines(settings: Message, unmatched: Message) -> Iterator[tuple[str, str]]:
    for name in ("image", "pid", "cgroup"):
        for value in settings[name]:
            remark = f" ({_UNMATCHED[name]})" if value in unmatched.get(name, ()) else ""
            yield "Filter", f"{name} {value}{remark}"
    if settings["cpu"]:
        yield "Filter", "cpu " + ",".join(map(str, settings["cpu"]))
    shown = {
        "dependents": settings["dependents"] if settings["image"] else None,
        "separate": ",".join(settings["separate"]),
        "keep": settings["keep"],
        "flush-interval": settings["flush_interval"],
        "slice": settings["slice"],
        "retention": settings["retention"] != "none" and settings["retention"],
        "max-disk": settings["max_disk"] not in ("none", "auto") and settings["max_disk"],
    }
    yield "Settings", ", ".join(f"{name} {value}" for name, value in shown.items() if value)
