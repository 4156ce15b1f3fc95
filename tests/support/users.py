"""The installed commands as a user with no privilege at all, who cannot open the store."""

import json
import shlex
import stat
import subprocess
import sys
from pathlib import Path

from tests.support.command import OPCTL


def _exposing_the_installation():
    """Yield shell lines that let anyone reach this Python and opctl, even in root's home.

    They run in a mount namespace of their own, where such a folder holds nothing else.
    """
    needed = {Path(p).resolve() for p in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
    hidden = {}
    for path in sorted(needed):
        closed = [p for p in (path, *path.parents) if not p.stat().st_mode & stat.S_IXOTH]
        if closed and not any(other in needed for other in path.parents):
            hidden.setdefault(closed[-1], []).append(path)
    for top, paths in hidden.items():
        for number, path in enumerate(paths, 3):
            yield f"exec {number}< {shlex.quote(str(path))}"
        yield f"mount -t tmpfs -o mode=755 none {shlex.quote(str(top))}"
        for number, path in enumerate(paths, 3):
            place = shlex.quote(str(path))
            yield f"mkdir -p {place}; mount -c --rbind /proc/self/fd/{number} {place}"
            yield f"exec {number}<&-"


class User:
    """Runs commands as one user. `replacing` maps files such as /etc/passwd to stand-ins."""

    def __init__(self, uid, scratch, session_dir=None, replacing=None):
        self.uid, self.session_dir = uid, session_dir
        self.home = scratch / f"home-{uid}"
        self.home.mkdir(0o700, exist_ok=True)
        subprocess.run(["chown", f"{uid}:{uid}", self.home], check=True)
        self.replacing = replacing or {}
        self.limits = []

    def run(self, *command):
        lines = [
            "set -e",
            *_exposing_the_installation(),
            *(f"mount --bind {new} {old}" for old, new in self.replacing.items()),
            'exec "$@"',
        ]
        become = f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"
        line = ["unshare", "-m", "sh", "-c", "\n".join(lines), "sh", "setpriv", *become]
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(self.home)}
        if self.session_dir:
            environment["OPCTL_SESSION_DIR"] = str(self.session_dir)
        return subprocess.run(
            list(map(str, [*line, "prlimit", *self.limits, "--", *command])),
            capture_output=True,
            text=True,
            errors="replace",
            cwd=self.home,
            env=environment,
        )

    def attempt(self, *arguments):
        return self.run(OPCTL, *arguments)

    def __call__(self, *arguments):
        result = self.attempt(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def python(self, code):
        result = self.run(sys.executable, "-c", code)
        assert result.returncode == 0, result.stderr
        return result.stdout
