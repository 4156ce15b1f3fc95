"""Judges a job's archives. After a handover, it runs with the owner's rights."""

import contextlib
import importlib
import io
import os
from collections.abc import Callable, Iterator
from functools import partial

from opanalysis.archives.handover import PARTIAL_SUFFIX, summary_name, write_private
from opanalysis.load.job_archives import archives_in, by_cluster
from opanalysis.profile import load
from opanalysis.render.summary import render
from opanalysis.summary import cache
from opanalysis.summary.costs import DIMENSIONS
from opanalysis.summary.partial import PartialSummary, partial_summary
from opanalysis.summary.report import complete
from opcore.errors import OpctlError
from opctl.client import Client

# Each node reads the summaries of all, so the work grows with the square of their number.
_MAX_ARCHIVES = 32
_MAX_VERDICT_BYTES = 8192
_LAZY_MODULES = (
    *("ClusterShell.NodeSet", "lzma", "pycxxfilt", "opcore.elf.symbols", "opcore.helper"),
    *("opanalysis.symbols.placement", "opanalysis.symbols.files.matching"),
)


def import_ahead() -> None:
    """Load what judging needs while root still can, since the installation may be private."""
    with contextlib.suppress(OpctlError):  # Judging reports it.
        cache.fingerprint()
    for module in _LAZY_MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)


@contextlib.contextmanager
def verdict_relay(client: Client, job: str) -> Iterator[Callable[[str], object]]:
    """Yield a function that has the daemon store a verdict, and that works without privileges.

    A child keeps root's rights, and does nothing with them but pass that text on.
    """
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.close(writer)
            with open(reader, "rb") as pipe, contextlib.suppress(OpctlError):
                if 0 < len(verdict := pipe.read(_MAX_VERDICT_BYTES)) < _MAX_VERDICT_BYTES:
                    client._add_verdict(job, verdict.decode("ascii"))
        finally:
            os._exit(0)
    os.close(reader)
    try:
        yield lambda verdict: os.write(writer, verdict.encode())
    finally:
        os.close(writer)
        os.waitpid(child, 0)


def judge_node(folder: str, name: str, job: str, send_verdict: Callable[[str], object]) -> None:
    """Store the verdict on one node's archive and its partial summary, if it has one job record."""
    part = from_samples(job, archive := f"{folder}/{name}")
    if content := cache.encode(part, archive):
        (host,) = part.hosts.values()
        send_verdict(host.verdict.encode())
    write_private(io.BytesIO(content), folder, name + PARTIAL_SUFFIX, [])


def from_samples(job: str, *archives: str) -> PartialSummary:
    return partial_summary(load(archive=archives, job=job, by=DIMENSIONS))


def write_summary(folder: str, job: str, cluster: str | None) -> None:
    """Write the summary of all nodes' archives beside them, and again if more come meanwhile.

    A job's epilogs run together. Until each has judged its own node, the text only names a command.
    """

    def states() -> dict[str, bool]:
        archives = by_cluster(archives_in(folder, os.geteuid()))[cluster]
        is_few = len(archives) <= _MAX_ARCHIVES
        return {archive: is_few and cache.is_judged(archive) for archive in archives}

    seen: dict[str, bool] = {}
    while seen != (seen := states()):
        lines = [f"For the summary of job {job}, run: opctl summary --job {job}"]
        if all(seen.values()):
            whole = cache.of_archives(list(seen), partial(from_samples, job))
            lines = render(complete(whole or from_samples(job, *seen)))
        text = "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
        write_private(io.BytesIO(text), folder, summary_name(cluster), [])
        if len(seen) > _MAX_ARCHIVES:
            return
