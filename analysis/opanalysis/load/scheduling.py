"""Reads on the workers of a Dask scheduler, and merges their results in a tree.

Workers only read and sum. The client symbolizes, so each kept file is still read once.
"""

from __future__ import annotations

import contextlib
import copyreg
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from opanalysis.extras import needed_for
from opanalysis.load.planning import group_sources
from opanalysis.load.results import ReadResult, Request, merge_results
from opanalysis.load.source_reader import read_groups
from opanalysis.load.sources import Source
from opanalysis.progress import steps
from opcore import VERSION
from opcore.errors import OpctlError, UsageError
from opcore.model.frames import SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.stacks import Stacks

if TYPE_CHECKING:
    from distributed import Client

FAN_IN = 8
# Enough to keep a large pool busy, and few enough that each is worth its scheduling.
_MAX_LEAVES = 512
_WORKER_TIMEOUT_SECONDS = 600
_Item = TypeVar("_Item")


def read_on(address: str, request: Request, sources: list[Source]) -> ReadResult:
    """Read the sources on Dask. Those that workers cannot reach are read in this process."""
    groups = group_sources(sources)
    shared = [group for group in groups if all(source.is_shared for source in group)]
    private = [group for group in groups if not all(source.is_shared for source in group)]
    with _connected(address) as client:
        results = [_reduce(client, request, shared)] if shared else []
    return merge_results(request, [*results, read_groups(request, private)])


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Client]:
    with needed_for("--scheduler", "Dask"):
        from distributed import Client, KilledWorker
    from concurrent.futures import CancelledError

    if not address.strip():  # Dask would start a cluster of its own.
        raise UsageError("--scheduler names no address", hint="give one like tcp://login1:8786")
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise OpctlError(
            f"cannot reach a Dask scheduler at {address}: {error}",
            hint="give the address that `dask scheduler` printed, such as tcp://login1:8786",
        ) from error
    try:
        with client:
            yield client
    except KilledWorker as error:
        raise OpctlError(
            "Dask gave up, because one part of the merge ended several workers",
            hint="give the workers more memory, or group by fewer dimensions",
        ) from error
    except (OSError, CancelledError) as error:
        raise OpctlError(
            f"the Dask scheduler at {address} did not finish the merge: {error}",
            hint="see the scheduler's log, then try again",
        ) from error


def _reduce(client: Client, request: Request, groups: list[list[Source]]) -> ReadResult:
    _require_workers(client)
    batches = _batches(groups, -(-len(groups) // _MAX_LEAVES))
    # Not pure, because stores grow: two reports must not share a result.
    level = client.map(_read, [_ReadTask(request, batch) for batch in batches], pure=False)
    # Only the root is held, so Dask drops each result once it has been merged.
    while len(level) > 1:
        level = [client.submit(_combine, *some, pure=False) for some in _batches(level, FAN_IN)]
    (result,) = (root.result() for root in steps(level, "Merging on Dask"))
    assert isinstance(result, ReadResult)
    return result


def _require_workers(client: Client) -> None:
    """Wait for a first worker, and check that all run this version of opctl.

    Workers are batch jobs, which take a while to start. Those that join later are not checked.
    """
    try:
        for _ in steps([client], "Waiting for a Dask worker"):
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
    except TimeoutError:
        raise OpctlError(
            f"the Dask scheduler has had no worker for {_WORKER_TIMEOUT_SECONDS} s",
            hint="start some with `dask worker ADDRESS`, or wait for their jobs to leave the queue",
        ) from None

    def version() -> str:  # Nested, so that it is sent whole to a worker that lacks opctl.
        try:
            import opcore
        except ImportError:
            return "no opctl"
        return f"opctl {opcore.VERSION}"

    # A worker that dies meanwhile is Dask's to replace.
    for worker, found in client.run(version, on_error="ignore").items():
        if found != f"opctl {VERSION}":
            raise OpctlError(
                f"the Dask worker {worker} has {found}, and this is opctl {VERSION}",
                hint="start the scheduler and its workers from the same installation as this",
            )


class _ReadTask:
    """A worker's input. Dask would take a tuple or a dataclass apart in search of futures."""

    def __init__(self, request: Request, groups: list[list[Source]]) -> None:
        self.request = request
        self.groups = groups


def _read(task: _ReadTask) -> ReadResult:
    return read_groups(task.request, task.groups)


def _combine(*results: ReadResult) -> ReadResult:
    return merge_results(results[0].request, results)


def _batches(items: Sequence[_Item], size: int) -> list[list[_Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _pickled(histogram: Histogram) -> tuple[Any, ...]:
    """Pickle a histogram in its stored encoding."""
    images: dict[Image | SymbolicFunction, int] = {}
    stacks = own.encode(images) if (own := histogram.stacks) else None
    return _unpickled, (histogram.encode(), stacks, list(images), histogram.names)


def _unpickled(
    columns: tuple[bytes, bytes, bytes | None, int | None],
    stacks: bytes | None,
    images: list[Image | SymbolicFunction],
    names: dict[int, str] | None,
) -> Histogram:
    histogram = Histogram.decode(*columns[:3], columns[3] or 0)
    histogram.stacks = Stacks.decode(stacks, images) if stacks else None
    histogram.names = names
    return histogram


copyreg.pickle(Histogram, _pickled)
