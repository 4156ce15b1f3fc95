"""Borrows from the node's service the BPF programs that an ordinary user may not load."""

import contextlib
import errno
import os
import random
import time
from typing import Any

from opcollect.bpf.python import Namespace, ProcessMap
from opcollect.bpf.syscall import Object
from opcore.connection import Connection
from opcore.errors import DaemonEnded, OpctlError, TooManyConnections
from opcore.locations import DEFAULT_SESSION_DIR
from opcore.protocol import MAX_DESCRIPTORS

_MAX_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 0.3


class BorrowedReader:
    """Takes the place of a Reader, on the CPUs that it was borrowed for."""

    def __init__(self, beginnings: list[Object], outputs: dict[tuple[int, int], Object]) -> None:
        self.beginnings, self._outputs = beginnings, outputs

    def open_output(self, event: int, cpu: int) -> Object:
        if (event, cpu) not in self._outputs:
            raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
        return self._outputs[event, cpu]


def borrow(events: int, cpus: list[int]) -> tuple[ProcessMap, BorrowedReader]:
    """Return the map and the programs. Raises OSError, with the service's reason."""
    deadline = time.monotonic() + _MAX_SECONDS
    while True:
        try:
            with contextlib.closing(Connection.to_daemon(DEFAULT_SESSION_DIR, deadline)) as service:
                return _borrow_from(service, events, cpus, deadline)
        except OpctlError as error:
            # The ranks of a launch all ask at once, and a user has only so many connections.
            if (
                not isinstance(error, TooManyConnections | DaemonEnded)
                or time.monotonic() > deadline
            ):
                raise OSError(errno.EPERM, error.message) from error
        time.sleep(random.uniform(0, _LONGEST_PAUSE_SECONDS))


def _borrow_from(
    service: Connection, events: int, cpus: list[int], deadline: float
) -> tuple[ProcessMap, BorrowedReader]:
    def call(**request: object) -> tuple[dict[str, Any], list[Object]]:
        descriptors: list[int] = []
        try:
            result = service.call(request, deadline, descriptors)
        finally:
            objects = list(map(Object, descriptors))
        return result, objects

    loan, (array, *beginnings) = call(command="loan", events=events, namespace=Namespace.own())
    outputs: dict[tuple[int, int], Object] = {}
    for event in range(events):
        for first in range(0, len(cpus), MAX_DESCRIPTORS):
            some = cpus[first : first + MAX_DESCRIPTORS]
            _, opened = call(command="outputs", loan=loan["loan"], event=event, cpus=some)
            outputs |= {(event, cpu): output for cpu, output in zip(some, opened, strict=True)}
    return ProcessMap(array, loan["buckets"], loan["seed"]), BorrowedReader(beginnings, outputs)
