"""Why a function cannot be shown as asked, and what would cure that."""

from collections.abc import Iterable
from typing import NamedTuple

from opcore.model.images import ImageKind, kind_of


class Problem(NamedTuple):
    path: str
    cause: str
    cure: str


def no_bounds(path: str, warnings: Iterable[str]) -> Problem:
    if kind_of(path) is ImageKind.JIT:
        return Problem(
            path,
            f"JIT code, in {path}, cannot be annotated",
            "see its functions with `opctl report -l`",
        )
    if not kind_of(path).is_file:
        cure = "see them with `opctl report -l`"
        return Problem(path, f"some samples in {path} are in no function that a file holds", cure)
    cause = _told(f"{path} has no names", warnings)
    cure = "give its debug file with --debug-file, and the binary's folder with --image-path"
    return Problem(path, cause or f"some samples in {path} are in no known function", cure)


def no_lines(path: str, warnings: Iterable[str]) -> Problem:
    cause = _told(f"{path} has no lines", warnings)
    cure = _special_cure(path) or "build it with -g, or give its debug file with --debug-file"
    return Problem(path, cause or f"some sampled code of {path} has no debug data", cure)


def no_code(path: str) -> Problem:
    cure = "give a folder that holds the binary with --image-path, or sample with --keep binaries"
    return Problem(
        path, f"no binary of the sampled build of {path} was found", _special_cure(path) or cure
    )


def no_instructions(path: str) -> Problem:
    cure = "leave out --assembly, or add --native for the interpreter's own code"
    return Problem(path, f"the Python functions of {path} have no machine code", cure)


def no_decoder(path: str, machine: str | None) -> Problem:
    cure = "use --source: only x86 and arm64 can be disassembled"
    return Problem(path, f"{path} is for the machine {machine}", cure)


def _told(opening: str, warnings: Iterable[str]) -> str | None:
    """Return the symbolizer's own warning, which says which files it refused."""
    return next((warning for warning in warnings if warning.startswith(opening)), None)


def _special_cure(path: str) -> str | None:
    kind = kind_of(path)
    if kind is ImageKind.KERNEL:
        return "give the kernel's debug build with --vmlinux"
    if kind is ImageKind.VDSO:
        return "sample with --keep binaries, and use --assembly"
    if kind is ImageKind.MODULE:
        return "give the module's .ko with --debug-file, or its folder with --image-path"
    return None if kind.is_file else "such code has at most names: see `opctl report -l`"
