"""Runs in the guest: one function, named with its arguments in JSON, and prints the result.

Python takes seconds to start there, so each function does all that a test needs.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import opctl

TIMEOUT_SECONDS = 120
SCHEDULER = "/sys/fs/cgroup/system.slice/slurmstepd.scope"


def sample(client, command, copy, **options):
    """Sample one run of a program, and copy the store out. Returns the status from the start."""
    status = client.start(image=command[0], **options)
    subprocess.run(command, check=True)
    client.stop()
    shutil.copytree(client.session_dir, copy, copy_function=shutil.copyfile, ignore=_sockets)
    return status


def sample_jobs(client, jobs, copy, is_parallel=False, **options):
    """Sample commands as batch jobs, and copy the store out. Returns the live totals."""
    client.start(**options)
    _run_jobs(jobs, is_parallel)
    client.stop()
    shutil.copytree(client.session_dir, copy, copy_function=shutil.copyfile, ignore=_sockets)
    return client.counters(job=list(jobs))["rows"]


def count_jobs(client, jobs, **options):
    """Count commands as batch jobs. Returns their totals, once their cgroups are gone."""
    client.start(**options)
    _run_jobs(jobs, is_parallel=True, is_ready=lambda job: client.counters(job=job)["rows"])
    return client.counters(job=list(jobs))["rows"]


def _run_jobs(jobs, is_parallel, is_ready=lambda _: True):
    running = []
    for job, command in jobs.items():
        Path(f"{SCHEDULER}/job_{job}").mkdir(parents=True)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not is_ready(job):
            assert time.monotonic() < deadline, "the daemon never noticed the job"
            time.sleep(0.05)
        script = f'echo $$ > {SCHEDULER}/job_{job}/cgroup.procs; exec "$@"'
        running.append(subprocess.Popen(["sh", "-c", script, "sh", *command]))
        if not is_parallel:
            running[-1].wait()
    assert not any(program.wait() for program in running)
    for job in jobs:
        Path(f"{SCHEDULER}/job_{job}").rmdir()


def count(client, command, **options):
    """Return the counters of a program that waits for a line: after one round, and after exit."""

    def rows():
        return client.counters()["rows"]

    client.start(image=command[0], **options)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not rows():
            assert time.monotonic() < deadline, "the daemon never attached to the program"
            time.sleep(0.05)
        program.stdin.write(b"\n")
        program.stdin.flush()
        program.stdout.readline()
        while_alive = rows()
    return while_alive, rows()


def _sockets(folder, names):
    return [name for name in names if Path(folder, name).is_socket()]


def main():
    request = json.loads(sys.argv[1])
    with opctl.Client(request.pop("session_dir"), timeout=TIMEOUT_SECONDS) as client:
        function = globals()[request.pop("function")]
        try:
            print(json.dumps(function(client, **request)))
        finally:
            client.shutdown()


if __name__ == "__main__":
    main()
