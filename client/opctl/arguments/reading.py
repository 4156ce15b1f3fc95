"""The options that choose which stored samples a command reads."""

import argparse

from opanalysis.loading import load
from opanalysis.profile import Profile
from opanalysis.sources import find_directories
from opcore.errors import UsageError
from opcore.locations import DEFAULT_SESSION_DIR
from opctl.arguments.sampling import split_images

# Each may be repeated, and is also a keyword argument of opctl.load().
_SELECTORS = {
    "session": ("NAME", "these sessions, added up (default: current)"),
    "event": ("NAME", "only this event"),
    "user": ("USER", "only this user's processes, by name or uid"),
    "host": ("NAME", "only this host; may be a glob"),
    "job": ("ID", "only this batch job"),
    "pid": ("PID", "only this process; needs --separate process when sampling"),
    "cpu": ("LIST", "only these CPUs; needs --separate cpu when sampling"),
}
_PLACES = {
    "image_path": ("DIR", "also look for binaries and modules in and below this folder"),
    "debug_file": ("FILE", "a debug file, for the image of the same build"),
    "debug_dir": ("DIR", "also look for debug files here, as in /usr/lib/debug"),
}
_SINGLE_PLACES = {
    "root": ("DIR", "the profiled machine's files are under this folder"),
    "vmlinux": ("FILE", "the kernel with its debug data, for lines and annotation"),
}


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--session-dir",
        action="append",
        metavar="DIR",
        help="where the samples are (default: $OPCTL_SESSION_DIR, else ./opctl_data if there is "
        f"one, else {DEFAULT_SESSION_DIR})",
    )


def single_source(arguments: argparse.Namespace) -> str:
    directories = find_directories(arguments.session_dir)
    if len(directories) > 1:
        raise UsageError("this command reads one session directory", hint="run it once for each")
    return directories[0]


def add_reading(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    group = parser.add_argument_group("selection")
    group.add_argument(
        "--image",
        action="append",
        metavar="PATH",
        help="only this application with its libraries and kernel time, or only this library",
    )
    for name, (metavar, text) in _SELECTORS.items():
        group.add_argument(f"--{name}", action="append", metavar=metavar, help=text)
    for name, text in (("since", "from this time"), ("until", "up to this time")):
        group.add_argument(
            f"--{name}", metavar="TIME", help=f"{text}: 2h, yesterday, 03:00 or an ISO date"
        )
    group = parser.add_argument_group("finding files")
    for name, (metavar, text) in (_PLACES | _SINGLE_PLACES).items():
        action = "append" if name in _PLACES else "store"
        group.add_argument(f"--{name.replace('_', '-')}", action=action, metavar=metavar, help=text)


def profile_from(arguments: argparse.Namespace) -> Profile:
    return load(
        arguments.session_dir,
        image=split_images(arguments.image),
        since=arguments.since,
        until=arguments.until,
        **{name: getattr(arguments, name) for name in _SELECTORS | _PLACES | _SINGLE_PLACES},
    )
