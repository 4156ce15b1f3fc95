"""The options that choose which stored samples a command reads, and how it shows them."""

import argparse
import contextlib
import functools
import os
from collections.abc import Callable, Iterable
from typing import TypeVar

from opanalysis import progress
from opanalysis.dataset import Dataset
from opanalysis.dimensions import (
    DIMENSIONS,
)
from opanalysis.load.defaults import choose_default_store, sources_for
from opanalysis.load.selection import Selection, words_of
from opanalysis.load.snapshot import ATTEMPTS, sessions_changed
from opanalysis.load.sources import Source
from opanalysis.loading import read_dataset
from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.warning_list import Warnings
from opcore.errors import StoreError, UsageError
from opcore.locations import DEFAULT_SESSION_DIR
from opcore.patterns import split_images
from opctl.output import warn

_Result = TypeVar("_Result")
# A side of a comparison that is a job. No session has a space in its name.
JOB_OPERAND = "job "
# Each may be repeated, and is also a keyword argument of opctl.load().
_SELECTORS = {
    "session": (
        "NAME",
        "these sessions, added up (default: current; all, for a time, a job or an archive)",
    ),
    "event": ("NAME", "only this event"),
    "user": ("USER", "only this user's processes, by name or uid"),
    "host": ("HOSTS", "only these hosts: names, a glob, or a node set such as node[001-512]"),
    "job": ("ID", "only this batch job"),
    "cluster": ("NAME", "only this cluster's jobs, where clusters share home directories"),
    "pid": ("PID", "only this process; needs --separate process when sampling"),
    "cpu": ("LIST", "only these CPUs; needs --separate cpu when sampling"),
    "rank": ("LIST", "only these MPI ranks; needs --separate rank when sampling"),
    "thread": ("LIST", "only these thread ids; needs --separate thread when sampling"),
}
_PLACES = {
    "image_path": ("DIR", "also look for binaries and modules in and below this folder"),
    "debug_file": ("FILE", "a debug file, for the image of the same build"),
    "debug_dir": ("DIR", "also look for debug files here, as in /usr/lib/debug"),
    "guest_kallsyms": ("[PID=]FILE", "a copy of a VM's /proc/kallsyms; PID is its host process"),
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
        help="where the samples are (default: $OPCTL_SESSION_DIR, else ./opctl_data or "
        f"{DEFAULT_SESSION_DIR}, which comes first for a time or a job); may be a glob",
    )
    parser.add_argument(
        "--archive", action="append", metavar="PATH", help="read what `opctl archive` wrote"
    )


def stores_from(arguments: argparse.Namespace) -> list[Source]:
    """Return the one directory or archive that is named, or else each default store."""
    sources = sources_from(arguments, [], Selection())
    if len(sources) > 1:
        raise UsageError("this command reads one directory or archive", hint="run it once for each")
    return [*sources, *filter(None, [sources[0].alternative])]


def each_store(
    stores: list[Source], read: Callable[[Source], _Result]
) -> list[tuple[Source, _Result]]:
    """Read each of the default stores. One that fails is a warning, if the other answers."""
    results, errors = [], []
    for store in stores:
        try:
            results.append((store, read(store)))
        except StoreError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    for failure in errors:
        warn(failure.message)
    return results


def add_native(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--native",
        action="store_true",
        help="show the Python interpreter's own code, in place of Python's functions and scripts",
    )


def add_reading(parser: argparse.ArgumentParser, *, shows_code: bool = True) -> None:
    add_source(parser)
    if shows_code:
        add_native(parser)
    parser.set_defaults(native=False)
    group = parser.add_argument_group("selection")
    group.add_argument(
        "--image",
        action="append",
        metavar="PATH",
        help="only this application with its libraries and kernel time, or only this library; "
        "a bare name matches in any folder",
    )
    group.add_argument(
        "--app",
        action="append",
        metavar="PATH",
        help="only this program, Python script or module; an interpreter selects all its scripts",
    )
    group.add_argument(
        "--through",
        action="append",
        metavar="PATH",
        help="only this library or Python file with all that it calls; "
        "needs --callgraph when sampling",
    )
    for name, (metavar, text) in _SELECTORS.items():
        group.add_argument(f"--{name}", action="append", metavar=metavar, help=text)
    for name, text in (("since", "from this time"), ("until", "up to this time")):
        group.add_argument(
            f"--{name}", metavar="TIME", help=f"{text}: 2h, yesterday, 03:00 or an ISO date"
        )
    group.add_argument(
        "--at", metavar="TIME", help="the day, hour or minute named, as in 'last tuesday 3am'"
    )
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="read and merge on the workers of this Dask scheduler",
    )
    group = parser.add_argument_group("finding files")
    for name, (metavar, text) in (_PLACES | _SINGLE_PLACES).items():
        action = "append" if name in _PLACES else "store"
        group.add_argument(f"--{name.replace('_', '-')}", action=action, metavar=metavar, help=text)


def add_verbose(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "-v",
        "--verbose",
        action="store_true",
        help="tell where each image's files were looked for, and why each was taken or refused",
    )


def add_table(parser: argparse.ArgumentParser, default_grouping: str) -> argparse._ArgumentGroup:
    """Add what `report` and `diff` share, and return the group of options that choose rows."""
    grouping = parser.add_mutually_exclusive_group()
    grouping.add_argument(
        "--by",
        default=default_grouping,
        metavar="D[,D]",
        help=f"group by any of {', '.join(sorted(DIMENSIONS))} (default: {default_grouping})",
    )
    grouping.add_argument(
        "-l",
        "--symbols",
        dest="by",
        action="store_const",
        const="image,symbol",
        help="the same as --by image,symbol",
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON")
    formats.add_argument("--csv", action="store_true", help="print CSV")
    parser.add_argument(
        "--full-names", action="store_true", help="do not shorten templates and parameter lists"
    )
    add_verbose(parser)
    group = parser.add_argument_group("rows")
    for name, text in (("symbol", "only"), ("exclude-symbol", "all but")):
        text += " the functions whose full or base name matches"
        group.add_argument(f"--{name}", action="append", metavar="GLOB", help=text)
    group.add_argument(
        "-t",
        "--threshold",
        type=percentage,
        default=0,
        metavar="PERCENT",
        help="hide rows with a smaller share, which is the inclusive one if that is shown",
    )
    group.add_argument("-n", "--limit", type=count, metavar="N", help="only the first N rows")
    return group


def add_inlining(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--no-inline",
        action="store_true",
        help="give inlined functions no frames of their own, and so read no debug data for them",
    )


def percentage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) <= 100:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage from 0 to 100")


def count(text: str) -> int:
    with contextlib.suppress(ValueError):
        if (value := int(text)) > 0:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def show_progress() -> None:
    """Show progress for the rest of the command, if standard error is a terminal."""
    if os.isatty(2) and progress.listener.get() is None:
        from opanalysis.render.bars import Bars

        progress.listener.set(Bars())


def sources_from(
    arguments: argparse.Namespace, sessions: list[str], selection: Selection
) -> list[Source]:
    show_progress()
    return sources_for(arguments.session_dir, arguments.archive, sessions, selection)


def selectors_given(arguments: argparse.Namespace) -> list[str]:
    names = "image", "app", "through", "since", "until", "at", *_SELECTORS
    return [f"--{name}" for name in names if getattr(arguments, name)]


def selection_from(arguments: argparse.Namespace) -> Selection:
    return Selection.of(
        image=split_images(arguments.image),
        app=split_images(arguments.app),
        native=arguments.native,
        through=split_images(arguments.through),
        since=arguments.since,
        until=arguments.until,
        at=arguments.at,
        **{name: getattr(arguments, name) for name in _SELECTORS if name != "session"},
    )


def search_from(arguments: argparse.Namespace) -> Search:
    return Search.of(**{name: getattr(arguments, name) for name in _PLACES | _SINGLE_PLACES})


def profile_from(arguments: argparse.Namespace, by: Iterable[str] | None = None) -> Dataset:
    """Read what the options select. With `by`, all other dimensions are added up while reading."""
    selection = selection_from(arguments)
    warnings = Warnings()
    symbolizer = Symbolizer(search_from(arguments), warnings)
    sessions = words_of(arguments.session)
    sources = sources_from(arguments, sessions, selection)
    profile = read_dataset(
        sources, sessions, selection, symbolizer, warnings, by=by, scheduler=arguments.scheduler
    )
    profile.check_explicit_files()
    return profile


def pair_from(arguments: argparse.Namespace, old: str, new: str | None) -> tuple[Dataset, Dataset]:
    """Read both sides of a comparison. Without a name, the new one is what the options select."""
    for _ in range(ATTEMPTS):
        before, after = _read_pair(arguments, old, new)
        seen = before.coverage.snapshots
        moved = [
            path for path, now in after.coverage.snapshots.items() if seen.get(path, now) != now
        ]
        if not moved:  # Otherwise one session may be on both sides, under two names.
            before.check_explicit_files(after)
            return before, after
    raise sessions_changed(moved[0])


def _read_pair(arguments: argparse.Namespace, old: str, new: str | None) -> tuple[Dataset, Dataset]:
    from opanalysis.reports.diff.operands import resolve  # Only comparisons pay for it.

    show_progress()
    sessions, selection = words_of(arguments.session), selection_from(arguments)
    # Both sides come from one of the default stores: the one that has the sessions named.
    words = [name for name in (old, new) if name and not os.path.exists(name)]
    named = sessions + [word for word in words if ".." not in word and " " not in word]
    asked = selection._replace(since_ns=0) if any(".." in word for word in words) else selection

    def find(wanted: list[str]) -> list[Source]:
        found = sources_from(arguments, wanted, selection)
        return choose_default_store(found, named, asked) if named else found

    sources = functools.cache(lambda: find(sessions))
    # The sessions of a job are in the node's store, and not in the job's archives.
    stores = functools.cache(lambda: find(sessions or [old]))
    warnings = Warnings()
    # One for both sides, so that a build that they share is named alike in both.
    symbolizer = Symbolizer(search_from(arguments), warnings)

    def read(name: str | None) -> Dataset:
        if name is None:
            operand = sources(), sessions, selection
        elif name.startswith(JOB_OPERAND):
            job: set[object] = {name.removeprefix(JOB_OPERAND)}
            one_job = selection._replace(values={**selection.values, "job": job})
            operand = sources_from(arguments, sessions, one_job), sessions, one_job
        else:
            is_stored = arguments.job and ".." not in name
            operand = resolve(name, stores if is_stored else sources, sessions, selection)
        return read_dataset(*operand, symbolizer, warnings, scheduler=arguments.scheduler)

    return read(old), read(new)
