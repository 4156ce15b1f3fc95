"""This machine's own systemd, booted in a container with the shipped units.

The container shares /usr and the installation, read-only, so nothing is fetched or installed. Its
PID namespace keeps other processes' samples out of the store.
"""

import contextlib
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.checks import wait_until
from tests.support.command import ALICE, BOB, OPCTL

PROJECT = Path(__file__).parents[2]
UNITS = PROJECT / "packaging" / "systemd"
ADMIN_GID = 61900
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
    f"alice:x:{ALICE}:{ALICE}::/home/alice:/bin/sh\nbob:x:{BOB}:{BOB}::/:/bin/sh\n",
    "etc/group": f"root:x:0:\nnogroup:x:65534:\nopctl:x:{ADMIN_GID}:bob\n",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    "etc/systemd/journald.conf": "[Journal]\nStorage=volatile\nRateLimitBurst=0\n",
    # In place of the real one, which would start whatever this machine has installed.
    "etc/systemd/system/sysinit.target": "[Unit]\nDefaultDependencies=no\n",
    "etc/systemd/system/rig.target": "[Unit]\nWants=systemd-journald.service\n"
    "After=systemd-journald.service\n",
}


class Container:
    def __init__(self, root):
        self.root = root
        self.init = None

    @contextlib.contextmanager
    def booted(self):
        self._write_root()
        with contextlib.ExitStack() as cleanup:
            joins = []
            for hierarchy in _hierarchies():
                cgroup = hierarchy / f"opctl-test-{self.root.name}"
                cgroup.mkdir()
                cleanup.callback(_remove_cgroup, cgroup)
                joins.append(f"echo $$ > {cgroup}/cgroup.procs")
            script = " && ".join([*joins, 'exec "$@"'])
            console = cleanup.enter_context(open(f"{self.root}.log", "w+"))
            command = ["sh", "-c", script, "sh", *self._nspawn_command()]
            nspawn = cleanup.enter_context(
                psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=console, stderr=console)
            )
            cleanup.callback(_end, nspawn)

            def is_up():
                assert nspawn.poll() is None, Path(console.name).read_text()
                with contextlib.suppress(psutil.Error):
                    self.init = next((c for c in nspawn.children() if c.name() == "systemd"), None)
                return (
                    self.init
                    and not self.attempt("systemctl", "is-active", "rig.target").returncode
                )

            wait_until(is_up)
            yield self

    def _write_root(self):
        for folder in ("usr", "tmp", "home/alice", "var/lib", "etc/opctl"):
            (self.root / folder).mkdir(parents=True)
        (self.root / "tmp").chmod(0o1777)
        for name in ("bin", "sbin", "lib", "lib64"):
            if Path("/", name).exists():
                (self.root / name).symlink_to(f"usr/{name}")
        files = _FILES | {"etc/os-release": Path("/etc/os-release").read_text()}
        for unit in ("opctld.service", "opctld.socket"):
            text = (UNITS / unit).read_text().replace("/usr/bin/opctl", OPCTL)
            files[f"etc/systemd/system/{unit}"] = text
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        shutil.copy("/etc/ld.so.cache", self.root / "etc")

    def _nspawn_command(self):
        shared = {Path(path) for path in ("/usr", sys.prefix, sys.base_prefix, PROJECT)}
        outermost = [path for path in shared if not shared.intersection(path.parents)]
        return [
            *("env", "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1"),
            *("systemd-nspawn", "--quiet", f"--directory={self.root}", "--private-network"),
            *("--register=no", "--keep-unit", "--link-journal=no", "--resolv-conf=off"),
            *("--timezone=off", "--system-call-filter=perf_event_open bpf"),
            "--capability=CAP_SYSLOG,CAP_PERFMON,CAP_IPC_LOCK,CAP_CHECKPOINT_RESTORE",
            *(f"--bind-ro={path}" for path in outermost),
            *("--boot", "systemd.unit=rig.target", "systemd.show_status=0"),
        ]

    def line(self, *command):
        """Return the command line that runs `command` in the container."""
        entry = [
            "nsenter",
            f"--target={self.init.pid}",
            "--all",
            "env",
            "-i",
            "PATH=/usr/bin:/usr/sbin",
        ]
        return [*entry, *map(str, command)]

    def attempt(self, *command):
        return subprocess.run(self.line(*command), capture_output=True, text=True, timeout=120)

    def __call__(self, *command):
        result = self.attempt(*command)
        assert result.returncode == 0, result.stderr + self.attempt("journalctl", "-n30").stdout
        return result.stdout

    def path(self, inside):
        return Path(f"/proc/{self.init.pid}/root{inside}")

    def show(self, name, unit="opctld.service"):
        return self("systemctl", "show", "--value", f"--property={name}", unit).strip()

    def process(self, unit="opctld.service"):
        """Return a unit's main process, under the pid that it has outside."""
        pid = self.show("MainPID", unit)
        for child in self.init.children():
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                if re.search(rf"^NSpid:.*\t{pid}$", status, re.MULTILINE):
                    return child
        raise AssertionError(f"{unit} has no process")

    def journal(self, *matches):
        text = self("journalctl", "--all", "--output=json", *matches)
        return [json.loads(line) for line in text.splitlines()]


def _hierarchies():
    """Return the cgroup mounts that systemd manages: cgroup2, and its own of version 1."""
    return [
        Path(mount.mountpoint)
        for mount in psutil.disk_partitions(all=True)
        if mount.fstype == "cgroup2" or "name=systemd" in mount.opts.split(",")
    ]


def _end(nspawn):
    """Kill the container's PID 1, which takes all its processes with it."""
    with contextlib.suppress(psutil.Error):
        for child in nspawn.children() or [nspawn]:
            child.send_signal(signal.SIGKILL)


def _remove_cgroup(cgroup):
    for folder in sorted((p for p in cgroup.rglob("*") if p.is_dir()), reverse=True):
        folder.rmdir()
    cgroup.rmdir()
