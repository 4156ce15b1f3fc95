"""Why a function cannot be shown as asked, and what would cure that."""

from collections.abc import Iterable
from typing import NamedTuple

from opcore.model.images import ANON_IMAGE, KERNEL_IMAGE, VDSO_IMAGE
from opcore.patterns import is_pseudo


class Lack(NamedTuple):
    path: str
    cause: str
    cure: str


def no_bounds(path: str, warnings: Iterable[str]) -> Lack:
    if path == ANON_IMAGE:
        return Lack(
            path,
            f"JIT code, in {path}, cannot be annotated",
            "see its functions with `opctl report -l`",
        )
    if is_pseudo(path):
        cure = "see them with `opctl report -l`"
        return Lack(path, f"some samples in {path} are in no function that a file holds", cure)
    cause = _told(f"{path} has no names", warnings)
    cure = "give its debug file with --debug-file, and the binary's folder with --image-path"
    return Lack(path, cause or f"some samples in {path} are in no known function", cure)


def no_lines(path: str, warnings: Iterable[str]) -> Lack:
    cause = _told(f"{path} has no lines", warnings)
    cure = _special_cure(path) or "build it with -g, or give its debug file with --debug-file"
    return Lack(path, cause or f"some sampled code of {path} has no debug data", cure)


def no_code(path: str) -> Lack:
    cure = "give a folder that holds the binary with --image-path, or sample with --keep binaries"
    return Lack(
        path, f"no binary of the sampled build of {path} was found", _special_cure(path) or cure
    )


def no_decoder(path: str, machine: str | None) -> Lack:
    cure = "use --source: only x86 and arm64 can be disassembled"
    return Lack(path, f"{path} is for the machine {machine}", cure)


def _told(opening: str, warnings: Iterable[str]) -> str | None:
    """The symbolizer's own account, which says which files it refused."""
    return next((warning for warning in warnings if warning.startswith(opening)), None)


def _special_cure(path: str) -> str | None:
    if path == KERNEL_IMAGE:
        return "give the kernel's debug build with --vmlinux"
    if path == VDSO_IMAGE:
        return "sample with --keep binaries, and use --assembly"
    if path.startswith(("[bpf", "[guest-", "[hypervisor")):
        return "such code has at most names: see `opctl report -l`"
    if is_pseudo(path):
        return "give the module's .ko with --debug-file, or its folder with --image-path"
    return None
