"""Runs in the guest: a command for each line of JSON from the host, and a line in reply."""

import glob
import json
import os
import subprocess
import time


def reap_orphans() -> None:
    """Reap the daemons that have ended, which this inherits as PID 1."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass


def main() -> None:
    while not (ports := glob.glob("/dev/vport*p1")):
        time.sleep(0.05)
    port = os.open(ports[0], os.O_RDWR)
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C.UTF-8"}
    with open(port) as requests, open(port, "w", closefd=False) as replies:
        print("{}", file=replies, flush=True)
        for request in requests:
            result = subprocess.run(
                ["sh", "-ec", json.loads(request)],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
            reap_orphans()
            reply = {"status": result.returncode, "stdout": result.stdout, "stderr": result.stderr}
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
