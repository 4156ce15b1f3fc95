"""5,000 short programs, one after the other: what they cost, and are their samples theirs?"""

import os
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import opctl
from benchmarks.harness import Bench, Cgroup, Figure, daemon_ns, output_of, own_cgroup, process_ns
from benchmarks.workloads import compile_c

EXECS = 5000
RATE_HZ = 10_000

_BRIEF = "int main(void) {{ for (volatile int i = 0; i < {count}; i++); return 0; }}"
# Runs argv[2] and argv[3] by turns, argv[1] times in all, and prints each pid.
_DRIVER = """
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
int main(int argc, char **argv) {
    for (int i = 0; i < atoi(argv[1]); i++) {
        pid_t pid;
        char *command[] = {argv[2 + i % 2], NULL};
        if (posix_spawn(&pid, command[0], NULL, NULL, command, command + 1)) return 1;
        waitpid(pid, NULL, 0);
        printf("%d %s\\n", pid, command[0]);
    }
    return 0;
}"""


class Storm(NamedTuple):
    driver: Path
    programs: list[Path]

    @classmethod
    def build(cls, folder: Path) -> "Storm":
        briefs = [compile_c(folder / f"brief{n}", _BRIEF.format(count=50000 + n)) for n in (1, 2)]
        return cls(compile_c(folder / "driver", _DRIVER), briefs)

    def words(self, execs: int) -> list[object]:
        return [self.driver, execs, *self.programs]

    def command(self, group: Cgroup) -> list[str]:
        return group.around(list(map(str, self.words(EXECS))))


def measure(bench: Bench) -> Iterator[Figure]:
    storm = Storm.build(bench.new_folder())
    yield _cost(bench, storm)
    yield from _attribution(bench, storm)


def _cost(bench: Bench, storm: Storm) -> Figure:
    rounds = [(*_opctl_ns(bench, storm), _perf_ns(bench, storm)) for _ in range(bench.rounds)]
    daemon, with_inspectors, perf = (
        statistics.median(ns) / 1e6 for ns in zip(*rounds, strict=True)
    )
    return Figure(
        f"daemon CPU during {EXECS:,} execs at {RATE_HZ} Hz, as a share of perf's whole run",
        [mine / peer for mine, _, peer in rounds],
        0.25,
        f"{daemon:.0f} ms against {perf:.0f} ms; {with_inspectors:.0f} ms with the inspector, "
        f"which starts and reads each file once",
    )


def _opctl_ns(bench: Bench, storm: Storm) -> tuple[int, int]:
    """The daemon's CPU up to the end of the last flush, alone and with its inspectors."""
    with own_cgroup() as group, bench.daemon(cgroup=group.path, frequency=RATE_HZ) as client:
        pid = client.status()["pid"]
        alone, together = process_ns(pid), daemon_ns(pid)
        output_of(*storm.command(group))
        client.dump()
        return process_ns(pid) - alone, daemon_ns(pid) - together


def _perf_ns(bench: Bench, storm: Storm) -> int:
    """With the same events: one on each CPU, for the cgroup. A task's own miss most samples."""
    data = bench.new_folder() / "perf.data"
    with own_cgroup() as group:
        record = ["perf", "record", "-q", "-N", "-F", str(RATE_HZ), "-o", str(data), "-a"]
        record += ["-e", "cpu-clock", "-G", group.path.name, "--", *storm.command(group)]
        with subprocess.Popen(record, stdout=subprocess.DEVNULL) as perf:
            os.waitid(os.P_PID, perf.pid, os.WEXITED | os.WNOWAIT)
            spent = process_ns(perf.pid)
    if perf.returncode:
        raise RuntimeError("perf record failed")
    data.unlink()
    return spent


def _attribution(bench: Bench, storm: Storm) -> Iterator[Figure]:
    shares, losses, unexplained, detail = [], [], [], ""
    for _ in range(bench.rounds):
        # A cgroup, not --image, so that a sample given to the wrong program is seen, not filtered.
        with (
            own_cgroup() as group,
            bench.daemon(cgroup=group.path, frequency=RATE_HZ, separate="process") as client,
        ):
            pid = client.status()["pid"]
            before = daemon_ns(pid)
            lines = output_of(*storm.command(group)).splitlines()
            client.stop()
            spent_ms = (daemon_ns(pid) - before) / 1e6
            status = client.status()
        ran = {int(pid): program for pid, program in map(str.split, lines)}
        rows = opctl.load(client.session_dir).rows("pid,app,image")
        right = sum(row["samples"] for row in rows if _is_right(row, ran, str(storm.driver)))
        received = status["samples"]["received"]
        shares.append(100 * right / received)
        losses.append(status["samples"]["lost"] + status["reasons"].get("lost_process_records", 0))
        unexplained.append(status["reasons"].get("lost_without_overflow", 0))
        detail = f"{right:,} of {received:,} samples in the last round"
    name = f"percent of samples in the right image and application, over {EXECS:,} execs"
    yield Figure(name, shares, 98, detail, higher_is_better=True)
    cost = f"daemon and inspector spent {spent_ms:.0f} ms of CPU, recording each process apart"
    yield Figure("samples and process records lost to a full ring", [max(losses)], 0, cost)
    name = "samples that the kernel counts as lost with no ring full"
    yield Figure(name, [max(unexplained)], 0, f"in each round: {unexplained}")


def _is_right(row: dict[str, Any], ran: dict[int, str], driver: str) -> bool:
    """Until its exec, a child still runs the driver."""
    app, image = row["app"], str(row["image"])
    is_system = image in ("[kernel]", "[vdso]") or image.startswith(("/usr/lib", "/lib"))
    is_named = row["build"] is not None or image.startswith("[")
    own_program = ran.get(row["pid"], driver)
    return app in (driver, own_program) and (image == app or is_system) and is_named
