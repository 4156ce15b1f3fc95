"""A finding, and the words that all kinds of finding share."""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from opanalysis.aggregate import Frame, base_names, shorten

# Each kind, with the share of the cores in use that it must save to be worth a user's time.
# docs/reference/findings.md lists them for users.
THRESHOLDS = {
    "idle-cores": 0.1,
    "oversubscribed": 0.0,
    "serial-phase": 0.15,
    "thread-imbalance": 0.12,
    "rank-imbalance": 0.1,
    "communication": 0.2,
    "waiting": 0.25,
    "small-io": 0.15,
    "memory-churn": 0.2,
    "unoptimised-build": 0.12,
    "reference-blas": 0.1,
    "interpreted-loop": 0.25,
}
_LONGEST_NAME = 60


class Finding(NamedTuple):
    """`seconds` are the core-seconds that the `advice` could save.

    `command` has the words of the opctl command that shows more, without the job's selection.
    """

    kind: str
    seconds: float
    text: str = ""
    advice: str = ""
    evidence: Mapping[str, Any] = {}
    command: tuple[str, ...] = ()

    def describe(self, selection: list[str]) -> dict[str, Any]:
        """Return it as JSON has it. `selection` has the options that select the job."""
        command = shlex.join(["opctl", self.command[0], *selection, *self.command[1:]])
        return {
            "kind": self.kind,
            "seconds": self.seconds,
            "text": self.text,
            "advice": f"{self.advice} See: {command}",
            "evidence": {**self.evidence, "command": command},
        }


def name_of(frame: Frame) -> str:
    """Return a function's name for a sentence."""
    return short_name(frame.function)


def short_name(label: str) -> str:
    """Return a function's label, or if that is long, its name without any types."""
    name = shorten(label)
    return name if len(name) <= _LONGEST_NAME else base_names(name)[0] or name


def place_of(frame: Frame | None) -> dict[str, str]:
    """Return the keys by which evidence names a function."""
    return {"function": frame.function, "image": frame.image} if frame else {}


def annotation_of(frame: Frame) -> tuple[str, ...]:
    """Return the command that shows a function's lines."""
    return "annotate", *["--"] * frame.function.startswith("-"), frame.function


def percent(part: float, whole: float) -> str:
    return f"{100 * part / (whole or 1):.0f}%"
