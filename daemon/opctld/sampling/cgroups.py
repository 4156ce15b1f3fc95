"""The cgroup hierarchy that perf events use: scoping events to it, and naming its groups."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterable, Iterator

import psutil

from opcore.errors import NotThereYet, UsageError
from opctld.sampling import probes

_MAX_NAMES = 16384


@functools.cache
def hierarchies() -> list[str]:
    """Where each is mounted, of v1 and of v2."""
    mounts = psutil.disk_partitions(all=True)
    return [mount.mountpoint for mount in mounts if mount.fstype in ("cgroup", "cgroup2")]


@functools.cache
def _hierarchy() -> tuple[str | None, bool]:
    """Where the perf_event controller is mounted, and whether that is the unified hierarchy."""
    mounts = psutil.disk_partitions(all=True)
    for mount in mounts:
        if mount.fstype == "cgroup" and "perf_event" in mount.opts.split(","):
            return mount.mountpoint, False
    return next((mount.mountpoint for mount in mounts if mount.fstype == "cgroup2"), None), True


def samples_carry_cgroup() -> bool:
    """Under cgroup v1 they would name the perf_event group, which hardly anyone manages."""
    root, is_unified = _hierarchy()
    return root is not None and is_unified and probes.supports("sample_cgroup")


@functools.cache
def samples_tell_all() -> bool:
    """False also beside hierarchies of cgroup v1, in any of which a scheduler may keep its jobs."""
    has_v1 = any(mount.fstype == "cgroup" for mount in psutil.disk_partitions(all=True))
    return samples_carry_cgroup() and not has_v1


def outermost_folders(names: Iterable[str]) -> list[str]:
    """The folders of these cgroups, less those inside another, which would count twice."""
    folders = sorted({_folder_of(name) + "/" for name in names})
    return [
        folder
        for index, folder in enumerate(folders)
        if not folder.startswith(tuple(folders[:index]))
    ]


def of_process(pid: int) -> str | None:
    """Its group in this hierarchy, which under cgroup v1 is only one of several."""
    wanted = b"" if _hierarchy()[1] else b"perf_event"
    with open(f"/proc/{pid}/cgroup", "rb") as lines:
        for line in lines:
            _, controllers, path = line[:-1].split(b":", 2)
            if wanted in controllers.split(b","):
                return os.fsdecode(path)
    return None


def identities(names: Iterable[str]) -> list[int] | None:
    """What changes when a cgroup is removed and made again. None while one is missing."""
    try:
        return [os.stat(folder).st_ino for folder in outermost_folders(names)]
    except (OSError, UsageError):
        return None


def path_of(name: str) -> str:
    """A cgroup as /proc shows it, from that or from its folder. It looks at no file."""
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


class CgroupNames:
    """Paths by the kernel's ID, which is what a sample carries."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._paths: dict[int, str | None] = {}

    def learn(self, paths: dict[int, bytes]) -> None:
        for number, path in paths.items():
            self._remember(number, os.fsdecode(path))

    def path_of(self, number: int) -> str | None:
        if number and number not in self._paths:
            self._remember(number, None)  # So that a group that is gone costs one walk.
            self.walk()
        return self._paths.get(number)

    def walk(self) -> None:
        """Learn the groups that exist. A group's ID is the inode of its folder."""
        root, _ = _hierarchy()
        for folder, _, _ in os.walk(root) if root else ():
            with contextlib.suppress(OSError):
                self._remember(os.stat(folder).st_ino, folder.removeprefix(root or "") or "/")

    def _remember(self, number: int, path: str | None) -> None:
        with self._lock:
            self._paths.pop(number, None)
            self._paths[number] = path
            if len(self._paths) > _MAX_NAMES:
                del self._paths[next(iter(self._paths))]
