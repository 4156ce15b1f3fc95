"""The cgroup hierarchy that perf events use: scoping events to it, and naming its groups."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator

import psutil

from opcollect.perf import probes
from opcore.errors import NotThereYet, UsageError

_MAX_NAMES = 16384


@functools.cache
def hierarchies() -> list[str]:
    """Return the mount point of each cgroup hierarchy, of v1 and of v2."""
    mounts = psutil.disk_partitions(all=True)
    return [mount.mountpoint for mount in mounts if mount.fstype in ("cgroup", "cgroup2")]


@functools.cache
def _hierarchy() -> tuple[str | None, bool]:
    """Return where the perf_event controller is mounted, and whether that is cgroup v2."""
    mounts = psutil.disk_partitions(all=True)
    for mount in mounts:
        if mount.fstype == "cgroup" and "perf_event" in mount.opts.split(","):
            return mount.mountpoint, False
    return next((mount.mountpoint for mount in mounts if mount.fstype == "cgroup2"), None), True


def samples_carry_cgroup() -> bool:
    """Whether samples name a useful cgroup. Under v1 it is perf_event's, which few manage."""
    root, is_unified = _hierarchy()
    return root is not None and is_unified and probes.supports("sample_cgroup")


@functools.cache
def samples_tell_all() -> bool:
    """Whether a sample's cgroup is enough to find its job, which may be in any v1 hierarchy."""
    has_v1 = any(mount.fstype == "cgroup" for mount in psutil.disk_partitions(all=True))
    return samples_carry_cgroup() and not has_v1


def outermost_folders(names: Iterable[str]) -> list[str]:
    """Return the folders of these cgroups, less those inside another, which would count twice."""
    folders = sorted({_folder_of(name) + "/" for name in names})
    return [
        folder
        for index, folder in enumerate(folders)
        if not folder.startswith(tuple(folders[:index]))
    ]


def of_process(pid: int) -> str | None:
    """Return a process's group in this hierarchy, which under cgroup v1 is only one of several."""
    wanted = b"" if _hierarchy()[1] else b"perf_event"
    with open(f"/proc/{pid}/cgroup", "rb") as lines:
        for line in lines:
            _, controllers, path = line[:-1].split(b":", 2)
            if wanted in controllers.split(b","):
                return os.fsdecode(path)
    return None


def identities(names: Iterable[str]) -> list[int] | None:
    """Return the cgroups' inodes, which change if one is made again, or None if one is missing."""
    try:
        return [os.stat(folder).st_ino for folder in outermost_folders(names)]
    except (OSError, UsageError):
        return None


def path_of(name: str) -> str:
    """Return a cgroup as /proc shows it, given that or its folder. It looks at no file."""
    root, _ = _hierarchy()
    inside = f"{name}/".removeprefix(f"{root}/")
    return os.path.normpath("/" + inside.lstrip("/"))


def _folder_of(name: str) -> str:
    root, _ = _hierarchy()
    if root is None:
        raise UsageError(
            "cgroup: no cgroup hierarchy with the perf_event controller is mounted",
            hint="mount cgroup2, or filter with --pid or --image",
        )
    for candidate in (name, f"{root}/{name}"):
        folder = os.path.normpath(candidate)
        if f"{folder}/".startswith(f"{root}/") and os.path.isdir(folder):
            return folder
    raise NotThereYet(
        f"cgroup: there is no cgroup {name!r} under {root}",
        hint="give a path as /proc/PID/cgroup shows it, or clear the filter with --cgroup all",
    )


@contextlib.contextmanager
def opened(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def descend(root: str, enters: Callable[[str], bool] = lambda _: True) -> Iterator[tuple[str, int]]:
    """Yield the path and ID of each group in a hierarchy. An ID is the inode of its folder.

    os.walk would recurse, and users can nest their own groups deeper than Python's stack.
    """
    waiting = [""]
    while waiting:
        path = waiting.pop()
        with contextlib.suppress(OSError):
            yield path or "/", os.stat(root + path).st_ino
            if enters(path or "/"):
                with os.scandir(root + path) as entries:
                    waiting += [f"{path}/{entry.name}" for entry in entries if entry.is_dir()]


class CgroupNames:
    """Looks up a cgroup's path by the kernel's ID, which is what a sample carries."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Those of the last walk, however many, so that no crowd of others can push a job's out.
        self._existing: dict[int, str] = {}
        # The latest of those that were announced, or are gone.
        self._paths: dict[int, str | None] = {}

    def learn(self, paths: dict[int, bytes]) -> None:
        for number, path in paths.items():
            self._remember(number, os.fsdecode(path))

    def path_of(self, number: int) -> str | None:
        if number and number not in self._existing and number not in self._paths:
            self.walk()
            if number not in self._existing and number not in self._paths:
                self._remember(number, None)  # So that a group that is gone costs one walk.
        return self._existing.get(number) or self._paths.get(number)

    def walk(self) -> None:
        """Learn the groups that exist."""
        root, _ = _hierarchy()
        found = {number: path for path, number in descend(root)} if root else {}
        for number, path in self._existing.items():
            if number not in found:
                self._remember(number, path)
        self._existing = found

    def _remember(self, number: int, path: str | None) -> None:
        with self._lock:
            self._paths.pop(number, None)
            self._paths[number] = path
            if len(self._paths) > _MAX_NAMES:
                del self._paths[next(iter(self._paths))]
