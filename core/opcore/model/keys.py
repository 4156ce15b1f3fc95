"""The recorded dimensions of a count."""

from typing import NamedTuple

from opcore.model.images import Image

# A pid, and when it started.
Process = tuple[int | None, int | None]
# For each owner, and each image with a process: the name of each address of that process's JIT
# code that was sampled in the image, or that the stacks of its samples pass through.
JitNamesByOwner = dict[int, dict[tuple[Image, Process], dict[int, str]]]


class Key(NamedTuple):
    """What a count is about, beside its image, owner, time slice and offset.

    None means not recorded. Each field is a column of the store: of text, or of numbers.
    """

    event: str
    app: str
    cgroup: str | None = None
    job: str | None = None
    guest: str | None = None
    pid: int | None = None
    process_start_ns: int | None = None
    thread: int | None = None
    cpu: int | None = None
    rank: int | None = None
    thread_name: str | None = None
    script: str | None = None  # The script or module that `app` ran, if that is a Python command.

    @property
    def application(self) -> str:
        """What users know the program as."""
        return self.script or self.app
