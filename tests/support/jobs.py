"""Cgroups that look like a scheduler's, under a folder of the test's own."""

import contextlib
import os
from pathlib import Path

import psutil
import pytest


class Scheduler:
    """Makes cgroups, which only a daemon that is started with `options` takes for jobs."""

    def __init__(self, folder):
        self.folder = folder
        self.options = "--job-pattern", rf"/{folder.name}/job_(\d+)"

    def cgroup(self, name):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def remove(self, name=""):
        for folder, _, _ in os.walk(self.folder / name, topdown=False):
            os.rmdir(folder)


@contextlib.contextmanager
def scheduler_in(version, name):
    mounts = [
        mount.mountpoint
        for mount in psutil.disk_partitions(all=True)
        if (mount.fstype == "cgroup2" and version == "v2")
        or (mount.fstype == "cgroup" and version == "v1" and "freezer" in mount.opts.split(","))
    ]
    if not mounts or not os.access(mounts[0], os.W_OK):
        pytest.skip(f"no hierarchy of cgroup {version} can be written here")
    scheduler = Scheduler(Path(mounts[0], f"opctl-test-{name}"))
    try:
        yield scheduler
    finally:
        scheduler.remove()
