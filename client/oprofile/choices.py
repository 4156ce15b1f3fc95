"""The settings of `opcontrol`: from its options to the daemonrc, and from there to the daemon."""

import argparse
import os
import re
from collections.abc import Iterator
from typing import Any

from opcore import patterns
from opcore.config import read_config
from opcore.errors import UsageError
from opcore.locations import DEFAULT_SESSION_DIR
from opcore.settings import parse_value
from opcore.text import describe_event
from opctl.options import start_request
from oprofile import engine
from oprofile.daemonrc import SEPARATIONS, Daemonrc
from oprofile.shared import note

_PROGRAM = "opcontrol"
_SEPARATE_WORDS = {
    "none": set(),
    "lib": {"lib"},
    "library": {"lib"},
    "kernel": {"lib", "kernel"},
    "thread": {"thread"},
    "cpu": {"cpu"},
    "all": set(SEPARATIONS),
}
_DEEPEST = 0xFFFF
_KERNELS_DEPTH = 127  # Unless kernel.perf_event_max_stack has been changed.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("settings").add_argument
    add(
        "-e",
        "--event",
        action="append",
        metavar="SPEC",
        help="what to sample, as NAME:COUNT[:MASK[:KERNEL[:USER]]], or 'default'; "
        "those of one call replace all earlier ones",
    )
    add(
        "-i",
        "--image",
        action="append",
        metavar="LIST",
        help="keep only these programs or libraries, by path, glob or name on PATH, even if they "
        "do not exist yet; 'all' clears the filter",
    )
    add(
        "-p",
        "--separate",
        action="append",
        metavar="LIST",
        help="none, lib, kernel, thread, cpu or all. With lib or kernel, a listed program keeps "
        "its samples in libraries, or in the kernel too",
    )
    add("-c", "--callgraph", metavar="N", help="record up to N callers, by frame pointers; 0: none")
    add("--vmlinux", metavar="FILE", help="the kernel with its debug data, for source lines")
    add(
        "--no-vmlinux",
        dest="vmlinux",
        action="store_const",
        const="none",
        help="forget that file; the kernel is sampled and named all the same",
    )
    add(
        "--session-dir",
        metavar="DIR",
        help=f"where the samples are (default: $OPCTL_SESSION_DIR, or {DEFAULT_SESSION_DIR}); "
        "remembered unless it stands beside an action that starts nothing",
    )


def is_given(arguments: argparse.Namespace) -> bool:
    names = "event", "image", "separate", "callgraph", "vmlinux"
    return any(getattr(arguments, name) is not None for name in names)


def apply(arguments: argparse.Namespace, settings: Daemonrc) -> None:
    """Put the options into the settings, without saving them. Event names are checked later."""
    if arguments.event:
        specs = engine.events_of(arguments.event)
        parse_value("event", specs)
        settings.set_events(specs)
    if arguments.image:
        request = start_request({"image": patterns.split_images(arguments.image)}, None)
        settings.set_images(request["options"]["image"])
    if arguments.separate:
        settings.set_separation(_separation(",".join(arguments.separate)))
    if arguments.callgraph is not None:
        if not re.fullmatch("[0-9]{1,9}", arguments.callgraph):
            raise UsageError(
                f"--callgraph: {arguments.callgraph!r} is not a depth",
                hint="give a number of callers, like 16, or 0 for none",
            )
        settings.set_callgraph(int(arguments.callgraph))
    if arguments.vmlinux is not None:
        settings.set_vmlinux(engine.kernel_file(_PROGRAM, arguments.vmlinux or "none"))


def _separation(listed: str) -> set[str]:
    chosen: set[str] = set()
    for word in map(str.strip, listed.split(",")):
        if word not in _SEPARATE_WORDS:
            raise UsageError(
                f"--separate: {word!r} is not a choice", f"choose {', '.join(_SEPARATE_WORDS)}"
            )
        chosen = set() if word == "none" else chosen | _SEPARATE_WORDS[word]
    return chosen


def options_for(settings: Daemonrc, *, is_new_daemon: bool) -> dict[str, Any]:
    """Return the options for `Client.start`.

    What was never set is left out, and so stays as the site's config or `opctl start` has it.
    """
    options: dict[str, Any] = {"event": settings.events(), "image": settings.images()}
    for entry in options["image"] or ():
        is_plain = not (entry == "all" or patterns.is_glob(entry) or patterns.is_pseudo(entry))
        if is_plain and not os.path.exists(patterns.anchor(entry)):
            note(_PROGRAM, f"there is no file {entry} yet; it is sampled once there is")
    vmlinux, depth, separation = settings.vmlinux(), settings.callgraph(), settings.separation()
    if vmlinux:
        options["vmlinux"] = vmlinux if vmlinux == "none" else _absolute(vmlinux)
        options["image"] = options["image"] and [
            "[kernel]" if _absolute(entry) == options["vmlinux"] else entry
            for entry in options["image"]
        ]
    if depth is not None or is_new_daemon:  # OProfile's default is a flat profile.
        options["callgraph"] = "fp" if depth else "none"
        options["stack_depth"] = min(depth + 1, _DEEPEST) if depth else "none"
    if separation is not None:
        options["dependents"] = next((w for w in ("kernel", "lib") if w in separation), "none")
        apart = ["process", "thread"] * ("thread" in separation) + ["cpu"] * ("cpu" in separation)
        options["separate"] = apart or "none"
    elif options["image"] or (is_new_daemon and not {"image", "dependents"} & {*read_config(None)}):
        options["dependents"] = "none"  # OProfile's default, unless it would narrow a site's filter
    return options


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def describe(settings: Daemonrc, status: dict[str, Any] | None) -> Iterator[str]:
    """Yield the lines of --status: the daemon's settings, or else those for the next start."""
    if status is None:
        events, images = settings.events() or [], settings.images() or []
        separation, depth = settings.separation() or set(), settings.callgraph() or 0
        vmlinux = settings.vmlinux()
    elif live := status.get("settings"):
        events, images = live["event"] or list(map(describe_event, status["events"])), live["image"]
        separation = _SEPARATE_WORDS[live["dependents"]] | set(live["separate"])
        limit = _KERNELS_DEPTH if live["stack_depth"] == "none" else int(live["stack_depth"]) - 1
        depth, vmlinux = 0 if live["callgraph"] == "none" else limit, live["vmlinux"]
    else:  # Only administrators are told the rest.
        yield from _event_lines(list(map(describe_event, status["events"])))
        return
    words = ["library" if word == "lib" else word for word in SEPARATIONS if word in separation]
    yield from _event_lines(events)
    yield f"Separate options: {' '.join(words) or 'none'}"
    yield f"vmlinux file: {vmlinux or 'none'}"
    yield f"Image filter: {','.join(entry for entry in images if entry != 'all') or 'none'}"
    yield f"Call-graph depth: {depth}"


def _event_lines(specs: list[str]) -> Iterator[str]:
    return (f"Event {number}: {spec}" for number, spec in enumerate(specs))
