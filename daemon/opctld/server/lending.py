"""Lends an ordinary user's recording the BPF programs that read Python's frames.

The programs read only the memory of that user's own processes. A loan lasts while anyone holds its
descriptors, and the loans are shared among users by a quota.
"""

import os
from dataclasses import dataclass, field

from opcollect.bpf import syscall
from opcollect.bpf.python import MAX_READERS, Namespace, ProcessMap, Reader
from opcollect.bpf.syscall import Object
from opcollect.perf.cpus import possible_cpus
from opcore.errors import OpctlError
from opctld.resolve.fairness import Quota
from opctld.server.request import Result, malformed

# The rest are for the daemon's own events.
_MAX_LOANS = MAX_READERS - 8


@dataclass
class _Loan:
    uid: int
    events: int
    reader: Reader
    outputs: set[tuple[int, int]] = field(default_factory=set)


class Lender:
    """A loan is known by the ID of its map of processes, and lasts while anyone holds that."""

    def __init__(self) -> None:
        self._loans: dict[int, _Loan] = {}
        self._quota = Quota(_MAX_LOANS)

    def lend(self, uid: int, events: int, namespace: list[int]) -> Result:
        try:
            self._reclaim()
            processes = ProcessMap.create()
            reader = Reader(processes, events, Namespace(*namespace), uid)
            number = syscall.map_id(processes.array)
        except OSError as error:
            raise _refusal(error) from error
        if not self._quota.take(uid):
            raise OpctlError("too many of your recordings read Python's frames", "let some end")
        self._loans[number] = _Loan(uid, events, reader)
        lent, reader.beginnings = [processes.array, *reader.beginnings], []
        result = {"loan": number, "buckets": processes.buckets, "seed": processes.seed}
        return result | {"descriptors": _copies(lent)}

    def outputs(self, uid: int, number: int, event: int, cpus: list[int]) -> Result:
        loan, wanted = self._loans.get(number), {(event, cpu) for cpu in cpus}
        if not (loan and loan.uid == uid and event < loan.events):
            raise malformed("you have no such loan or event")
        if len(wanted - loan.outputs) < len(cpus) or max(cpus, default=0) >= possible_cpus():
            raise malformed("each CPU can have one output for each event")
        loan.outputs |= wanted
        try:
            return {"descriptors": _copies([loan.reader.open_output(event, cpu) for cpu in cpus])}
        except OSError as error:
            raise _refusal(error) from error

    def _reclaim(self) -> None:
        for number in [number for number in self._loans if not syscall.map_exists(number)]:
            self._quota.release(self._loans.pop(number).uid)


def _copies(objects: list[Object]) -> list[int]:
    return [os.dup(one.descriptor) for one in objects]


def _refusal(error: OSError) -> OpctlError:
    return OpctlError(f"the kernel refused BPF: {error.strerror}", "tell an administrator")
