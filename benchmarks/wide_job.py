"""The summary of a job on a thousand nodes, from the folder that their epilogs have filled.

One node's 128 ranks of LAMMPS go through the real archive and verdict. The others are copies of
that node under other names, and share its archive, whose samples are not read.
"""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import opctl
from benchmarks import applications, stacks
from benchmarks.cluster import NODES
from benchmarks.harness import OPCTL, Bench, Figure, output_of, wall_seconds_of
from opanalysis.archives.handover import PARTIAL_SUFFIX, archive_name
from opanalysis.summary import cache
from opanalysis.summary.costs import DIMENSIONS
from opanalysis.summary.partial import partial_summary

# Runs a command with a config file that only it sees, which puts the archives in the folder $0.
_WITH_CONFIG = """
mkdir -p "$0/etc/opctl" && echo "job_archives = '$0/%U'" >"$0/etc/opctl/opctl.toml"
mount -t overlay -o "lowerdir=$0/etc:/etc" none /etc && exec "$@"
"""


def measure(bench: Bench) -> Iterator[Figure]:
    store, top = bench.new_folder(), bench.new_folder()
    stacks.write_hour(store, stacks.record_minute(bench, applications.lammps), stacks.CPUS)
    model = top / "model.tar.zst"
    output_of(OPCTL, "archive", "--session-dir", store, "--job", 1, "-o", model)
    began = time.perf_counter()
    part = partial_summary(opctl.load(archive=model, job=1, by=DIMENSIONS))
    one_node = time.perf_counter() - began
    (folder := top / f"{os.getuid()}/1").mkdir(parents=True)
    for host in (f"node{number:04}" for number in range(NODES)):
        os.link(model, archive := folder / archive_name(host, None, None))
        renamed = part._replace(judged_records=[part.records[0].replace(host=host)])
        Path(f"{archive}{PARTIAL_SUFFIX}").write_bytes(cache.encode(renamed, str(archive)))
    command = "unshare", "--mount", "sh", "-c", _WITH_CONFIG, top, OPCTL, "summary", "--job", 1
    summary = json.loads(output_of(*command, "--json"))
    if summary["samples"] != NODES * opctl.load(store).total:
        raise RuntimeError(f"the summary has {summary['samples']:,} samples")
    yield Figure(
        f"seconds for the summary of a job on {NODES:,} nodes",
        [wall_seconds_of(*command) for _ in range(3 * bench.rounds)],
        3,
        f"an hour of {stacks.CPUS} ranks on each, {summary['samples']:,} samples; "
        f"each epilog takes {one_node:.1f} s to judge its node",
    )
