"""What `opcontrol`, `operf` and `ophelp` ask of the engine in the same way."""

import os
import time
from typing import Any

from opcore.errors import StoreError
from opcore.text import printable, split_events
from opctl.launch import launch
from oprofile.shared import note

# These commands have no --timeout, and scripts expect them to wait. It is the unit's own limit.
TIMEOUT_SECONDS = 300.0


def events_of(given: list[str]) -> list[str]:
    """The specifications in a repeated option, each of which may be a list."""
    return [spec.strip() for listed in given for spec in split_events(listed)]


def ask_about_events(command: str, cpu: str | None = None, **arguments: object) -> dict[str, Any]:
    request = {"command": command, "cpu": cpu and printable(cpu), **arguments}
    deadline = time.monotonic() + TIMEOUT_SECONDS
    result, connection, tool = launch(request, deadline, module="opctld.tools.event_facts")
    connection.close()
    tool.wait()
    return result


def check_events(specs: list[str], cpu: str | None = None) -> None:
    if specs != ["default"]:
        ask_about_events("check", cpu, specs=list(map(printable, specs)))


def kernel_file(program: str, given: str) -> str:
    """The value of the setting `vmlinux`. The file is only wanted later, and only for lines."""
    if given == "none":
        return given
    path = os.path.abspath(os.path.expanduser(given))
    if not os.path.isfile(path):
        note(program, f"there is no file {path}; the kernel's functions get their names without it")
    return path


def refuse_old_samples(session_dir: str, cure: str) -> None:
    """One session cannot hold both formats, so adding to it would hide what it has."""
    current = f"{session_dir}/samples/current"
    if any(os.path.isdir(f"{current}/{top}") for top in ("{root}", "{kern}")):
        raise StoreError(f"{current} holds samples that OProfile wrote", hint=cure)
