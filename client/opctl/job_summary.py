"""Judges a job whose archive has just been handed over. It runs with the owner's rights."""

import contextlib
import importlib
import io
import os
from collections.abc import Callable, Iterator

from opanalysis.archives.handover import PARTIAL_SUFFIX, summary_name, write_private
from opanalysis.load.job_archives import archives_in, by_cluster
from opanalysis.profile import load
from opanalysis.render.summary import render
from opanalysis.summary import cache
from opanalysis.summary.costs import DIMENSIONS
from opanalysis.summary.partial import partial_summary
from opanalysis.summary.report import complete
from opcore.errors import OpctlError
from opctl.client import Client

# Each node reads the archives of all, so the work grows with the square of their number.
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
    archive = f"{folder}/{name}"
    part = partial_summary(load(archive=archive, job=job, by=DIMENSIONS))
    if content := cache.encode(part, archive):
        (host,) = part.hosts.values()
        send_verdict(host.verdict.encode())
        write_private(io.BytesIO(content), folder, name + PARTIAL_SUFFIX, [])


def write_summary(folder: str, job: str, cluster: str | None) -> None:
    """Write the summary of all nodes' archives beside them, and again if more come meanwhile."""
    summarised: list[str] = []
    while summarised != (archives := by_cluster(archives_in(folder, os.geteuid()))[cluster]):
        summarised = archives
        if len(archives) > _MAX_ARCHIVES:
            lines = [f"Job {job} ran on many nodes. For its summary: opctl summary --job {job}"]
        else:
            whole = cache.of_archives(archives)
            whole = whole or partial_summary(load(archive=archives, job=job, by=DIMENSIONS))
            lines = render(complete(whole))
        text = "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
        write_private(io.BytesIO(text), folder, summary_name(cluster), [])
        if len(archives) > _MAX_ARCHIVES:
            return
