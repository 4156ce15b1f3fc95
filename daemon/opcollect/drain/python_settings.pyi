import ctypes

from opcollect.drain.files import HeldFile
from opcollect.drain.unresolved import Source
from opcollect.interpreter.binaries import Interpreter

class PythonSettings:
    def configure(self, *, frames: bool, scripts: bool) -> None:
        """Say whether stacks are to have Python's frames, and samples their script."""

    def use_map(self, memory: ctypes.Array[ctypes.c_char], buckets: int, seed: int) -> None:
        """List the processes that run Python in this memory, which is a BPF program's map."""

    def set_interpreter(self, source: Source, found: Interpreter | None) -> HeldFile:
        """Say which interpreter a file holds, if any."""
