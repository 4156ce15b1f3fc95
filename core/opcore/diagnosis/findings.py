"""The outcome of one check."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from opcore.errors import OpctlError

# "failed" prevents all profiling, and "limited" some of it. "skipped" could not be tried.
Status = Literal["ok", "limited", "failed", "skipped"]


class Diagnosis(NamedTuple):
    cause: str
    cures: Sequence[str] = ()

    def error(self, lead: str = "") -> OpctlError:
        return OpctlError(lead + self.cause, hint="; ".join(self.cures) or None)

    def finding(self, check: str, status: Status) -> "Finding":
        return Finding(check, status, self.cause, self.cures)


class Finding(NamedTuple):
    check: str
    status: Status
    message: str
    cures: Sequence[str] = ()

    def error(self) -> OpctlError:
        return Diagnosis(self.message, self.cures).error()
