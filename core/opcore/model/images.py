"""Images: the binaries, and the other bodies of code, that samples fall in."""

import enum
import functools
from typing import NamedTuple

KERNEL_IMAGE = "[kernel]"
VDSO_IMAGE = "[vdso]"
ANON_IMAGE = "[anon]"
UNKNOWN_IMAGE = "[unknown]"
# The `build` of a source file is this and the SHA-256 of its content, or this alone.
SOURCE_BUILD = "source:"


class ImageKind(enum.Enum):
    """What sort of code an image holds. It follows from the image's fields, and is not stored."""

    FILE = enum.auto()
    SOURCE = enum.auto()  # An interpreter's source file, which only symbolic frames refer to.
    VDSO = enum.auto()
    JIT = enum.auto()
    KERNEL = enum.auto()
    MODULE = enum.auto()
    BPF = enum.auto()
    GUEST_KERNEL = enum.auto()
    GUEST_USER = enum.auto()
    HYPERVISOR = enum.auto()
    UNKNOWN = enum.auto()

    @property
    def is_file(self) -> bool:
        """Whether the image's name is a path. Other names are in brackets."""
        return self is ImageKind.FILE or self is ImageKind.SOURCE

    @property
    def is_guest(self) -> bool:
        return self is ImageKind.GUEST_KERNEL or self is ImageKind.GUEST_USER

    @property
    def is_privileged(self) -> bool:
        """Whether the code runs outside user mode."""
        return self in _PRIVILEGED

    @property
    def is_per_process(self) -> bool:
        """Whether an address needs its process to mean anything, so that the pid is always kept."""
        return self is ImageKind.JIT or self.is_guest


_PRIVILEGED = (
    ImageKind.KERNEL,
    ImageKind.MODULE,
    ImageKind.BPF,
    ImageKind.GUEST_KERNEL,
    ImageKind.HYPERVISOR,
)
_BRACKETED = {
    "kernel": ImageKind.KERNEL,
    "vdso": ImageKind.VDSO,
    "vsyscall": ImageKind.UNKNOWN,
    "anon": ImageKind.JIT,
    "bpf": ImageKind.BPF,
    "guest-kernel": ImageKind.GUEST_KERNEL,
    "guest-user": ImageKind.GUEST_USER,
    "hypervisor": ImageKind.HYPERVISOR,
    "unknown": ImageKind.UNKNOWN,
}

# A module could have one of these names too, and only its build ID would tell. That does not help
# with `[kernel]` and `[vdso]`, which have one themselves.
_AMBIGUOUS = frozenset({ANON_IMAGE, UNKNOWN_IMAGE, "[bpf]", "[hypervisor]", "[vsyscall]"})
# The kernel links its modules with a SHA-1 build ID.
_MODULE_BUILD_DIGITS = 40


@functools.lru_cache(maxsize=4096)
def kind_of(path: str) -> ImageKind:
    """Return the kind of image that a name stands for, as it is stored or as a user types it."""
    if not (path.startswith("[") and path.endswith("]")):
        return ImageKind.FILE
    if path.startswith("[damaged "):
        return ImageKind.UNKNOWN
    return _BRACKETED.get(path[1:-1].partition(":")[0], ImageKind.MODULE)


class Image(NamedTuple):
    """One build of a binary. Without a `build`, the file could not be reached in time.

    `symbols` and `binary` are the SHA-256 names of what was kept of it.
    """

    path: str
    build: str | None = None
    symbols: str | None = None
    binary: str | None = None

    @property
    def kind(self) -> ImageKind:
        """The kind that the name stands for, unless the build shows it to be another."""
        if self.build:
            if self.build.startswith(SOURCE_BUILD):
                return ImageKind.SOURCE
            if self.path in _AMBIGUOUS and len(self.build) == _MODULE_BUILD_DIGITS:
                return ImageKind.MODULE
        return kind_of(self.path)
