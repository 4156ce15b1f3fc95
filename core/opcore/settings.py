"""The daemon's settings: one table that the options, the config file and the protocol share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from opcore import jobs, schedulers, units
from opcore.errors import UsageError
from opcore.text import nearest
from opcore.units import SECOND_NS


@dataclass(frozen=True)
class Settings:
    """The daemon's settings, parsed and checked.

    An empty filter lets everything through, and no event means the default one. A limit of 0 is no
    limit. A bound of None is `auto`, which `opcore.store.bounds` resolves for each store.
    """

    event: tuple[str, ...] = ()
    frequency: int = 199
    count: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    dependents: str = "kernel"
    pid: tuple[int, ...] = ()
    cgroup: tuple[str, ...] = ()
    cpu: tuple[int, ...] = ()
    separate: tuple[str, ...] = ()
    callgraph: str = "none"
    python: bool = True
    stack_size: int = 40 * 1024  # The frame of an OpenBLAS kernel takes up to 33K.
    stack_depth: int = 0  # 0 is the kernel's limit.
    buffer_size: int = 0  # 0 is `auto`.
    keep: str = "symbols"
    keep_limit: int = 256 * 1024**2
    vmlinux: str = "none"
    flush_interval: int = 10 * SECOND_NS  # Durations are in nanoseconds.
    slice: int = 60 * SECOND_NS
    retention: int = 0
    max_disk: int | None = None
    bounded_sessions: tuple[str, ...] | None = None
    max_overhead: int = 0  # In millionths.
    job_pattern: tuple[str, ...] = ()
    cluster: str = "auto"
    job_archives: str = "~/.opctl/jobs"
    max_job_archives: int | None = None
    allow_pause: str = "admins"
    verbose: bool = False

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> "Settings":
        """Check values as people write them, and fill in the defaults."""
        return cls(**{name: parse_value(name, value) for name, value in values.items()})

    @property
    def has_python_frames(self) -> bool:
        return self.python and self.callgraph == "dwarf"

    def as_written(self) -> dict[str, object]:
        """Return every setting, in a form that `parse` reads back."""
        return {name: setting.write(getattr(self, name)) for name, setting in SETTINGS.items()}


@dataclass(frozen=True)
class Setting:
    """One setting's option and help text, and how its value is parsed and written."""

    metavar: str
    help: str
    parse: Callable[[object], Any]
    write: Callable[[Any], object] = lambda value: value
    is_list: bool = False
    is_flag: bool = False


def _words(value: object, none: str) -> tuple[str, ...]:
    """Parse a string or a list of strings, in which the word `none` stands for the empty list."""
    items = value if isinstance(value, list | tuple) else [value]
    for item in items:
        if not isinstance(item, str) or not item or "\0" in item:
            raise UsageError(f"{item!r} is not a name", hint=f"give a name, or '{none}'")
    if none in items and len(items) > 1:
        raise UsageError(f"'{none}' cannot stand beside other values", hint="give one or the other")
    return tuple(dict.fromkeys(str(item) for item in items if item != none))


def _images(value: object) -> tuple[str, ...]:
    entries = _words(value, "all")
    for entry in entries:
        if not entry.startswith(("/", "*", "[")):
            raise UsageError(
                f"{entry!r} is a relative path",
                hint=f"give the full path, or '*/{entry}' for that name in any folder",
            )
    return entries


def _kernel_file(value: object) -> str:
    if not isinstance(value, str) or "\0" in value or not (value == "none" or value[:1] == "/"):
        raise UsageError(f"{value!r} is not a full path", hint="begin it with /, or give 'none'")
    return value


def _numbers(value: object) -> tuple[int, ...]:
    return () if value in ("all", ["all"]) else units.parse_numbers(value)


def _one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if value not in choices:
            raise UsageError(f"{value!r} is not a choice", hint=f"choose {', '.join(choices)}")
        return str(value)

    return parse


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{value!r} is not true or false", hint="write one, with no quotes")
    return value


def _separation(value: object) -> tuple[str, ...]:
    check = _one_of("process", "thread", "cpu", "rank")
    words = (word.strip() for item in _words(value, "none") for word in item.split(","))
    return tuple(sorted({check(word) for word in words}))


def _within(parse: Callable[[object], int], low: str, high: str) -> Callable[[object], int]:
    """Return a parser that also requires the value to lie from `low` to `high`."""

    def checked(value: object) -> int:
        number = parse(value)
        if not parse(low) <= number <= parse(high):
            raise UsageError(f"{value!r} is out of range", hint=f"choose from {low} to {high}")
        return number

    return checked


def _buffer_size(value: object) -> int:
    if value == "auto":
        return 0
    size = _within(units.parse_size, "4K", "1G")(value)
    return 1 << (size - 1).bit_length()


def _limit(
    metavar: str, help: str, parse: Callable[[object], int], write: Callable[[int], str]
) -> Setting:
    """Return the setting for a limit that 'none' lifts, which is 0 once parsed."""
    return Setting(
        metavar,
        f"{help}, or 'none' (the default)",
        lambda value: 0 if value == "none" else parse(value),
        lambda limit: write(limit) if limit else "none",
    )


def _disk_limit(help: str) -> Setting:
    """Return the setting for a size that may also be 'none', or 'auto' for the store's default."""
    limit = _limit("SIZE", help, _within(units.parse_size, "1M", "1024T"), units.format_size)
    return Setting(
        "SIZE",
        help,
        lambda value: None if value == "auto" else limit.parse(value),
        lambda size: "auto" if size is None else limit.write(size),
    )


SETTINGS = {
    "event": Setting(
        "SPEC",
        "what to sample, as NAME[:PERIOD][:u|:k]; `opctl events` lists the names "
        "(default: cycles, or cpu-clock without a PMU)",
        lambda value: _words(value, "default"),
        is_list=True,
    ),
    "frequency": Setting(
        "HZ",
        "samples a second on each CPU, for events without a period (default: 199; record: 1999)",
        _within(units.parse_rate_hz, "1", "100000"),
    ),
    "count": Setting(
        "EVENTS",
        "count these for `opctl counters`, with no sampling unless --event is given too; or 'none'",
        lambda value: _words(value, "none"),
        is_list=True,
    ),
    "image": Setting(
        "PATH",
        "keep only these programs or libraries: paths, globs, or names in the current folder or on "
        "PATH, with \\, for a comma in a name; 'all' clears the filter",
        _images,
        is_list=True,
    ),
    "dependents": Setting(
        "WHAT",
        "what else a listed program keeps: none, lib, or kernel (the default, which includes lib)",
        _one_of("none", "lib", "kernel"),
    ),
    "pid": Setting(
        "PID", "keep only these processes and their descendants, or 'all'", _numbers, is_list=True
    ),
    "cgroup": Setting(
        "PATH",
        "sample only these cgroups and those below them, or 'all'",
        lambda value: _words(value, "all"),
        is_list=True,
    ),
    "cpu": Setting("LIST", "sample only these CPUs, like 0,2-3, or 'all'", _numbers, is_list=True),
    "separate": Setting(
        "WHAT", "also record process, thread, cpu or rank, or 'none'", _separation, is_list=True
    ),
    "callgraph": Setting(
        "HOW",
        "record call stacks: dwarf (for any program; the default of `record` and the shipped "
        "config), fp (frame pointers) or none",
        _one_of("none", "fp", "dwarf"),
    ),
    "python": Setting(
        "",
        "record each Python script's name and, with --callgraph dwarf, its functions and lines "
        "(default: on)",
        _flag,
        is_flag=True,
    ),
    "stack_size": Setting(
        "SIZE",
        "how much of the stack --callgraph dwarf copies, where BPF cannot walk it (default: 40K)",
        _within(units.parse_size, "512", "60K"),
        units.format_size,
    ),
    "stack_depth": _limit(
        "FRAMES",
        "have --callgraph fp follow at most this many frames",
        _within(units.parse_count, "2", "65535"),
        str,
    ),
    "buffer_size": Setting(
        "SIZE",
        "size of each kernel ring (default: auto, from the rate)",
        _buffer_size,
        lambda size: units.format_size(size) if size else "auto",
    ),
    "keep": Setting(
        "WHAT",
        "what to keep of each sampled binary: none, symbols (the default), debug (also whole "
        "files that have DWARF; record's default) or binaries",
        _one_of("none", "symbols", "debug", "binaries"),
    ),
    "keep_limit": Setting(
        "SIZE",
        "most that is kept of one binary, before compression (default: 256M)",
        _within(units.parse_size, "1K", "1G"),
        units.format_size,
    ),
    "vmlinux": Setting(
        "FILE",
        "where reports will find the kernel with its debug data, or 'none' (the default)",
        _kernel_file,
    ),
    "flush_interval": Setting(
        "TIME",
        "how often samples go to disk (default: 10s)",
        _within(units.parse_duration_ns, "100ms", "1d"),
        units.format_duration,
    ),
    "slice": Setting(
        "TIME",
        "time resolution of the stored samples (default: 1m; record: 1s)",
        _within(units.parse_duration_ns, "1s", "1d"),
        units.format_duration,
    ),
    "retention": _limit(
        "TIME",
        "remove samples of 'current' and of --bounded-sessions that are older than this",
        _within(units.parse_duration_ns, "1m", "36500d"),
        units.format_duration,
    ),
    "max_disk": _disk_limit(
        "keep the store within this size, by removing the oldest samples of the largest user; or "
        "'none' (default: auto, which is 2G for a new store without --retention; record: none)"
    ),
    "bounded_sessions": Setting(
        "GLOB",
        "saved sessions that age and expire as 'current' does, or 'none' (default: auto, which is "
        "those of the nightly cron job in a new store)",
        lambda value: None if value in ("auto", ["auto"]) else _words(value, "none"),
        lambda globs: "auto" if globs is None else globs,
        is_list=True,
    ),
    "max_overhead": _limit(
        "PERCENT",
        "lower the rate so that sampling costs at most this share of CPU time, like 0.5%",
        _within(units.parse_share_ppm, "0.01%", "50%"),
        units.format_share,
    ),
    "job_pattern": Setting(
        "REGEX",
        "a job's cgroup, with its ID in brackets, unless it is of Slurm, PBS, LSF or Flux",
        lambda value: tuple(map(schedulers.check_pattern, _words(value, "none"))),
        is_list=True,
    ),
    "cluster": Setting(
        "NAME",
        "the cluster's name, which keeps apart the jobs of clusters that share homes; or 'none' "
        "(default: auto, which is Slurm's ClusterName)",
        jobs.check_cluster,
    ),
    "job_archives": Setting(
        "DIR",
        "where `opctl handover` puts a user's job profiles (default: ~/.opctl/jobs)",
        jobs.check_archive_template,
    ),
    "max_job_archives": _disk_limit(
        "keep each user's job profiles within this size, by removing their oldest jobs; or 'none' "
        "(default: auto, which is 1G where the store is new)"
    ),
    "allow_pause": Setting(
        "WHO",
        "who may use `opctl pause`: admins (the default) or anyone",
        _one_of("admins", "anyone"),
    ),
    "verbose": Setting(
        "", "also log each command, flush and binary, at a bounded rate", _flag, is_flag=True
    ),
}


def parse_value(name: str, value: object) -> Any:
    """Return the parsed value of one setting, or raise a UsageError that names the setting."""
    if name not in SETTINGS:
        raise UsageError(
            f"unknown setting {name!r}",
            hint=nearest(name.lower(), list(SETTINGS)) or f"the settings are {', '.join(SETTINGS)}",
        )
    try:
        return SETTINGS[name].parse(value)
    except UsageError as error:
        raise UsageError(f"{name}: {error.message}", error.hint) from None
