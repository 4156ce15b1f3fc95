"""Where and when a file was recorded, as far as that bears on what this machine holds now."""

import os
import time
from dataclasses import dataclass

from opcore.text import printable
from opcore.units import SECOND_NS
from opctld.importing.header import Header
from opctld.importing.survey import Survey

# perf's clock is not steered as the system's is, and does not start at quite the same moment.
_CLOCK_SLACK_NS = SECOND_NS // 10
_CLOCK_DRIFT = 500e-6
_FAR_FUTURE_NS = 1 << 62


@dataclass(frozen=True)
class Origin:
    """`shift` turns the file's times into UTC. Where it is a guess, it errs towards the late.

    By the file's own age alone, it would be greater by `doubt_ns`. perf had finished at
    `written_ns`.
    `root` stands for / of that machine, and `cache` is where perf keeps binaries by build ID.
    """

    shift: int
    doubt_ns: int
    start_ns: int
    end_ns: int
    written_ns: int
    is_this_host: bool
    is_this_boot: bool
    root: str | None
    cache: str | None

    @classmethod
    def of(
        cls, header: Header, survey: Survey, written_ns: int, root: str | None, cache: str | None
    ) -> "Origin":
        system, uptime_ns = os.uname(), time.monotonic_ns()
        booted_ns = time.time_ns() - uptime_ns
        slack_ns = _CLOCK_SLACK_NS + int(uptime_ns * _CLOCK_DRIFT)
        is_this_host = (header.host, header.machine) == (printable(system.nodename), system.machine)
        shift = written_ns - survey.last_time if header.clock_shift is None else header.clock_shift
        is_this_boot = (
            is_this_host
            and header.release == system.release
            and shift + survey.first_time > booted_ns
        )
        by_age = shift
        # A copy is younger than its recording. But perf's clock counts from the boot.
        if header.clock_shift is None and is_this_boot and survey.first_time > SECOND_NS:
            shift = min(shift, booted_ns + slack_ns)
        shift = max(shift, SECOND_NS - survey.first_time)
        if shift + survey.last_time > _FAR_FUTURE_NS:
            raise ValueError("its clock is impossible")
        times = shift + survey.first_time, shift + survey.last_time + 1, written_ns
        return cls(shift, max(by_age - shift, 0), *times, is_this_host, is_this_boot, root, cache)

    def cached(self, build_id: str, name: str) -> list[str]:
        """Where perf may have kept a build. An older perf has a file in place of the folder."""
        place = f"{self.cache}/.build-id/{build_id[:2]}/{build_id[2:]}"
        return [f"{place}/{name}", place] if self.cache else []


def open_regular(path: str | bytes, flags: int = 0) -> int | None:
    """A recording can name anything, and to open a device or a pipe is not harmless."""
    try:
        if os.path.isfile(path):
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)
    except OSError:
        pass
    return None
