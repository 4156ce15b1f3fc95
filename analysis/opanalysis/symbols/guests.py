"""Decides which VM each --guest-kallsyms belongs to, and whether it is of the sampled boot.

Samples carry nothing that identifies a guest's boot, so the only check is the share of them in the
file's kernel text. It misses another boot whose text covers the same addresses, another kernel
booted with nokaslr, and a module that has taken the place of an unloaded one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from opanalysis.series import Series
from opanalysis.symbols.guest_kallsyms import OPTION, GuestKernel, read_guest_kernel
from opcore.errors import OpctlError, UsageError
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.symboltable import SymbolTable

_WITH_PID = re.compile(r"([0-9]{1,10})=(.*)", re.DOTALL)
# Shares of the samples that lie in a file's kernel text.
_HARDLY_ANY, _NEARLY_ALL = 0.1, 0.9
# One process's start can be recorded twice: from its fork, and more coarsely from /proc.
_SAME_START_NS = 2 * 10**9


class Guests:
    """Holds guests' symbols. Call `assign` first, once the samples of every profile are added."""

    def __init__(self, given: Sequence[str], warnings: list[str]) -> None:
        self._warnings = warnings
        self._paths = _paths_by_pid(given)
        self._kernels = {path: read_guest_kernel(path) for path in set(self._paths.values())}
        self._series: dict[int, list[Series]] = defaultdict(list)
        self._tables: dict[str, SymbolTable] = {}

    def add_series(self, selected: Iterable[Series]) -> None:
        for series in selected if self._paths else ():
            if (pid := _vm_of(series.image)) is not None:
                self._series[pid].append(series)

    def assign(self, stored: Iterable[Image]) -> None:
        """Give each file to one VM, or raise OpctlError. `stored` has unselected images too."""
        if not self._paths:
            return
        known = {pid for pid in map(_vm_of, stored) if pid is not None}
        for pid, path in self._paths.items():
            if not known:
                raise OpctlError(
                    f"{OPTION} {path} has nothing to name: no sample was taken in a guest",
                    hint="leave the option out, or sample on the host while the VM runs",
                )
            if pid is None and len(self._series) > 1:
                raise OpctlError(
                    f"{OPTION} {path} could be of any of these VMs: {_listed(self._series)}",
                    hint=f"say which, as in {OPTION} {min(self._series)}={path}",
                )
            if pid is not None and pid not in known:
                raise OpctlError(
                    f"{OPTION} {pid}={path} is for a VM that has no samples",
                    hint=f"give the pid of the VM's process on the host: {_listed(known)}",
                )
        for pid, series in self._series.items():
            if chosen := self._paths.get(pid) or self._paths.get(None):
                _require_one_vm(pid, series)
                self._take(f"[guest-kernel:{pid}]", chosen, series)

    def table_of(self, image: Image) -> SymbolTable | None:
        return self._tables.get(image.path)

    def _take(self, name: str, path: str, listed: list[Series]) -> None:
        sampled = Histogram()
        for series in listed:
            if series.image.path == name:
                sampled.add(series.histogram)
        share = _share_in_text(self._kernels[path], sampled)
        problem = (
            f"only {share:.0%} of its samples lie in the kernel text of {path}, and KASLR moves "
            "that at each boot; copy /proc/kallsyms from the boot that was sampled"
        )
        if share < _HARDLY_ANY:
            self._warnings.append(f"{name} has no names: {problem}")
            return
        if share < _NEARLY_ALL:
            self._warnings.append(f"{name} may have wrong names: {problem}")
        self._tables[name] = self._kernels[path].functions


def _paths_by_pid(given: Sequence[str]) -> dict[int | None, str]:
    paths: dict[int | None, str] = {}
    for text in given:
        match = _WITH_PID.fullmatch(text)
        pid, path = (int(match[1]), match[2]) if match else (None, text)
        if not path:
            raise UsageError(f"{OPTION} {text!r} names no file", hint="give FILE or PID=FILE")
        if paths.setdefault(pid, path) != path or (None in paths and len(paths) > 1):
            raise UsageError(
                f"{OPTION} {text} may be for the same VM as another file",
                hint="give one file for each VM, all as PID=FILE",
            )
    return paths


def _vm_of(image: Image) -> int | None:
    """Return the pid of the VM whose code an image is, such as 7 for `[guest-kernel:7]`."""
    pid = image.path[:-1].partition(":")[2]
    return int(pid) if image.kind.is_guest and pid.isdecimal() else None


def _listed(pids: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(pids)))


def _require_one_vm(pid: int, listed: list[Series]) -> None:
    hosts = sorted({series.host for series in listed if series.host})
    if len(hosts) > 1:
        raise OpctlError(
            f"{OPTION} cannot tell apart the VMs with the pid {pid} on {', '.join(hosts)}",
            hint="choose one with --host",
        )
    starts = [series.key.process_start_ns for series in listed if series.key.process_start_ns]
    if starts and max(starts) - min(starts) > _SAME_START_NS:
        raise OpctlError(
            f"{OPTION} cannot tell apart the VMs that had the pid {pid} at different times",
            hint="choose one with --since, --until or --session",
        )


def _share_in_text(kernel: GuestKernel, sampled: Histogram) -> float:
    """Return the share of samples that lie in the kernel's text.

    Samples in modules count neither way: every boot loads those at much the same addresses.
    """
    inside = outside = 0
    for address, samples, _ in sampled.items():
        if address in kernel.text:
            inside += samples
        elif kernel.functions.find(address) is None:
            outside += samples
    return inside / (inside + outside) if outside else 1
