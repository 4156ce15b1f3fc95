"""Times, sizes and the facts of a run, as people read them."""

import shlex
import signal

SHORT_CORE_SECONDS = 360
_LONGEST_COMMAND = 60


def format_elapsed(seconds: float) -> str:
    """Return seconds below a minute, and otherwise hours, minutes and seconds."""
    if seconds < 60:
        return f"{seconds:.2f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def format_core_time(seconds: float) -> str:
    """Return core-hours, or core-seconds for less than a tenth of one."""
    if seconds < SHORT_CORE_SECONDS:
        return f"{seconds:.1f} core-seconds"
    hours = seconds / 3600
    return f"{hours:,.{0 if hours >= 100 else 1 if hours >= 10 else 2}f} core-hours"


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:,.{0 if size >= 100 or unit == 'B' else 1}f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


def format_command(words: list[str]) -> str:
    line = shlex.join(words)
    return line if len(line) <= _LONGEST_COMMAND else f"{line[: _LONGEST_COMMAND - 3]}..."


def format_exit(status: int) -> str:
    """Return an exit status, or for a negative one the name of the signal."""
    return signal.Signals(-status).name if -status in set(signal.Signals) else str(status)
