"""The handling of events, kernels and old samples that `opcontrol`, `operf` and `ophelp` share."""

import os

from opcore.errors import StoreError
from opcore.text import split_events
from oprofile.shared import note

# These commands have no --timeout, and scripts expect them to wait. This is the systemd unit's.
TIMEOUT_SECONDS = 300.0


def events_of(given: list[str]) -> list[str]:
    """Return the specifications in a repeated option, each of which may be a list."""
    return [spec.strip() for listed in given for spec in split_events(listed)]


def check_events(specs: list[str], cpu_type: str | None = None) -> None:
    """Raise an error unless each event can be sampled here, or exists on that type of CPU."""
    if specs != ["default"]:
        from oprofile.cpu_events import CpuEvents

        CpuEvents(cpu_type).check(specs)


def kernel_file(program: str, given: str) -> str:
    """Return the setting `vmlinux`. A missing file is only noted: reports need it for lines."""
    if given == "none":
        return given
    path = os.path.abspath(os.path.expanduser(given))
    if not os.path.isfile(path):
        note(program, f"there is no file {path}; the kernel's functions get their names without it")
    return path


def refuse_old_samples(session_dir: str, cure: str) -> None:
    """Refuse a `current` that OProfile wrote. Adding opctl's samples to it would hide those."""
    current = f"{session_dir}/samples/current"
    if any(os.path.isdir(f"{current}/{top}") for top in ("{root}", "{kern}")):
        raise StoreError(f"{current} holds samples that OProfile wrote", hint=cure)
