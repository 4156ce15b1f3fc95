"""Reads on the workers of a Dask scheduler, and adds up their parts in a tree.

Workers read and add. Only the client names samples, so each kept file is still read once.
"""

from __future__ import annotations

import contextlib
import copyreg
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from opanalysis.extras import needed_for
from opanalysis.load.gathering import read_groups
from opanalysis.load.parts import Part, Request, add_up
from opanalysis.load.planning import group_sources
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
_MOST_LEAVES = 512
_WORKER_PATIENCE_SECONDS = 600
_Item = TypeVar("_Item")


def read_on(address: str, request: Request, sources: list[Source]) -> Part:
    """What only this process can reach, such as an archive that it unpacked, is read here."""
    groups = group_sources(sources)
    shared = [group for group in groups if all(source.is_shared for source in group)]
    private = [group for group in groups if not all(source.is_shared for source in group)]
    with _connected(address) as client:
        parts = [_reduce(client, request, shared)] if shared else []
    return add_up(request, [*parts, read_groups(request, private)])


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


def _reduce(client: Client, request: Request, groups: list[list[Source]]) -> Part:
    _require_workers(client)
    batches = _batches(groups, -(-len(groups) // _MOST_LEAVES))
    # Not pure, because stores grow: two reports must not share a result.
    level = client.map(_read, [_Errand(request, batch) for batch in batches], pure=False)
    # Only the root is held, so Dask drops each part once it has been added.
    while len(level) > 1:
        level = [client.submit(_combine, *some, pure=False) for some in _batches(level, FAN_IN)]
    (part,) = (root.result() for root in steps(level, "Merging on Dask"))
    assert isinstance(part, Part)
    return part


def _require_workers(client: Client) -> None:
    """Batch jobs take a while to start. Workers that join later must be like the first."""
    try:
        for _ in steps([client], "Waiting for a Dask worker"):
            client.wait_for_workers(1, timeout=_WORKER_PATIENCE_SECONDS)
    except TimeoutError:
        raise OpctlError(
            f"the Dask scheduler has had no worker for {_WORKER_PATIENCE_SECONDS} s",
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


class _Errand:
    """Neither a tuple nor a dataclass, which Dask would take apart in search of futures."""

    def __init__(self, request: Request, groups: list[list[Source]]) -> None:
        self.request = request
        self.groups = groups


def _read(errand: _Errand) -> Part:
    return read_groups(errand.request, errand.groups)


def _combine(*parts: Part) -> Part:
    return add_up(parts[0].request, parts)


def _batches(items: Sequence[_Item], size: int) -> list[list[_Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _pickled(histogram: Histogram) -> tuple[Any, ...]:
    """Counts travel in their stored form."""
    images: dict[Image | SymbolicFunction, int] = {}
    stacks = histogram.stacks.encode(images) if histogram.stacks else None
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
