"""Puts unwind tables where the BPF program reads them. The drain maps the same memory."""

import contextlib
import ctypes
from concurrent.futures import Future, ThreadPoolExecutor

from opcollect.bpf import syscall
from opcollect.bpf.layout import PAGE_SIZE
from opcollect.bpf.syscall import Map
from opcollect.unwind.tables import MAX_TABLES

# A change to a map of maps takes effect at once, but then waits for an RCU grace period.
_THREADS = 4


def _array(size: int) -> Map:
    flags = syscall.MMAPABLE | syscall.VARYING_LENGTH
    return Map(syscall.ARRAY, PAGE_SIZE, -(-size // PAGE_SIZE), flags)


class KernelTables:
    """The map from a table's number to the table. `Tables` decides which ones are held."""

    def __init__(self) -> None:
        # Those that are on their way out still take a place.
        self.map = Map(syscall.HASH_OF_MAPS, 4, 2 * MAX_TABLES, inner=_array(PAGE_SIZE))
        self._threads = ThreadPoolExecutor(_THREADS, "bpf")
        self._insertions: dict[int, Future[None]] = {}

    def share(self, content: bytes) -> "tuple[ctypes.Array[ctypes.c_char], Map]":
        """Return a copy in the kernel's memory, and the array that holds it. Raises OSError."""
        array = _array(len(content))
        memory = syscall.mapped(array, len(content))
        memory.raw = content
        return memory, array

    def insert(self, number: int, array: Map) -> None:
        self._insertions[number] = self._threads.submit(
            lambda: self.map.put(number, array.descriptor)
        )

    def remove(self, number: int) -> None:
        if insertion := self._insertions.pop(number, None):
            self._threads.submit(self._delete, number, insertion)

    def _delete(self, number: int, insertion: Future[None]) -> None:
        with contextlib.suppress(OSError):
            insertion.result()
            self.map.delete(number)
