"""5,000 short programs, one after the other: are their samples charged to them?"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

import opctl
from benchmarks.harness import Bench, Figure, family, output_of, schedstat_ns
from benchmarks.workloads import compile_c

EXECS = 5000
RATE_HZ = 10_000

_BRIEF = "int main(void) {{ for (volatile int i = 0; i < {count}; i++); return 0; }}"
# Joins the cgroup in argv[1], then runs argv[2] and argv[3] by turns and prints each pid.
_DRIVER = f"""
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
int main(int argc, char **argv) {{
    FILE *cgroup = fopen(argv[1], "w");
    if (!cgroup || fputs("0", cgroup) < 0 || fclose(cgroup)) return 1;
    for (int i = 0; i < {EXECS}; i++) {{
        pid_t pid;
        char *command[] = {{argv[2 + i % 2], NULL}};
        if (posix_spawn(&pid, command[0], NULL, NULL, command, command + 1)) return 1;
        waitpid(pid, NULL, 0);
        printf("%d %s\\n", pid, command[0]);
    }}
    return 0;
}}"""


def measure(bench: Bench) -> Iterator[Figure]:
    folder = bench.new_folder()
    driver = compile_c(folder / "driver", _DRIVER)
    programs = [compile_c(folder / f"brief{n}", _BRIEF.format(count=50000 + n)) for n in (1, 2)]
    shares, losses, unexplained, detail = [], [], [], ""
    for _ in range(bench.rounds):
        # A cgroup, not --image, so that a sample given to the wrong program is seen, not filtered.
        with (
            _cgroup() as cgroup,
            bench.daemon(cgroup=cgroup, frequency=RATE_HZ, separate="process") as client,
        ):
            before = _daemon_ns(client)
            lines = output_of(driver, cgroup / "cgroup.procs", *programs).splitlines()
            client.stop()
            spent_ms = (_daemon_ns(client) - before) / 1e6
            status = client.status()
        ran = {int(pid): program for pid, program in map(str.split, lines)}
        rows = opctl.load(client.session_dir).rows("pid,app,image")
        right = sum(row["samples"] for row in rows if _is_right(row, ran, str(driver)))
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


def _is_right(row: dict[str, object], ran: dict[int, str], driver: str) -> bool:
    """Until its exec, a child still runs the driver."""
    app, image = row["app"], str(row["image"])
    is_system = image in ("[kernel]", "[vdso]") or image.startswith(("/usr/lib", "/lib"))
    is_named = row["build"] is not None or image.startswith("[")
    own_program = ran.get(int(str(row["pid"])), driver)
    return app in (driver, own_program) and (image == app or is_system) and is_named


def _daemon_ns(client: opctl.Client) -> int:
    return sum(sum(schedstat_ns(p.pid).values()) for p in family(client.status()["pid"]))


@contextlib.contextmanager
def _cgroup() -> Iterator[Path]:
    root = next(m.mountpoint for m in psutil.disk_partitions(all=True) if m.fstype == "cgroup2")
    folder = Path(root) / f"opctl-bench-{os.getpid()}"
    folder.mkdir()
    try:
        yield folder
    finally:
        folder.rmdir()
