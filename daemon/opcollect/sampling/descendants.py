"""Tells whether anything that a command started is still running."""

import mmap
import select
from dataclasses import replace

from opcollect.events.event import DUMMY
from opcollect.perf import refusals, syscalls
from opcollect.perf.cpus import online_cpus

# The end of a pipeline, or a launcher's helper, often outlives the command by a moment.
_GRACE_MS = 200


class Descendants:
    """An event that every child inherits, which hangs up when the last of them has exited.

    Unlike a subreaper it changes nobody's parent, and unlike /proc it finds orphans.
    """

    def __init__(self, pid: int) -> None:
        attributes = replace(DUMMY, inherit=True)
        try:  # An inherited event can be mapped only if it is bound to a CPU.
            self._descriptor = syscalls.perf_event_open(attributes, pid, online_cpus()[0])
        except OSError as error:
            raise refusals.event_refused("process records", attributes, error) from error
        self._page: mmap.mmap | None = None

    def are_running(self) -> bool:
        """Whether any is left once the command has ended. False if no page may be locked."""
        try:  # An event with no mapping always polls as hung up.
            self._page = self._page or mmap.mmap(self._descriptor, mmap.PAGESIZE)
        except OSError:
            return False
        poller = select.poll()
        poller.register(self._descriptor, select.POLLHUP)
        return not (poller.poll(_GRACE_MS) or poller.poll(0))
