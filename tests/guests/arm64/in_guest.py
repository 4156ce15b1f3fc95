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


def sample(client, command, copy, **options):
    """Sample one run of a program, and copy the store out. Returns the status from the start."""
    status = client.start(image=command[0], **options)
    subprocess.run(command, check=True)
    client.stop()
    shutil.copytree(client.session_dir, copy, copy_function=shutil.copyfile, ignore=_sockets)
    return status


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
        function = {"sample": sample, "count": count}[request.pop("function")]
        try:
            print(json.dumps(function(client, **request)))
        finally:
            client.shutdown()


if __name__ == "__main__":
    main()
