"""A real daemon that is killed at a chosen call on its store, or sees that call fail."""

import contextlib
import ctypes
import mmap
import subprocess
from pathlib import Path

import opctl
from tests.support.checks import wait_until
from tests.support.command import FREQUENCY, OPCTLD
from tests.support.programs import compile_c

NEVER = 2**31 - 1


class Plan(ctypes.Structure):
    """Which call to sabotage, in memory that the daemon shares.

    `calls` are counted from the one that matches the glob `first`, as "write /samples/x" does.
    Call number `target` kills the daemon, or fails with `error`; if that `lasts`, so do the rest.
    """

    _fields_ = (
        *((name, ctypes.c_int) for name in ("is_armed", "target", "error", "lasts", "calls")),
        ("first", ctypes.c_char * 128),
        ("struck", ctypes.c_char * 256),
    )


class Sabotaged:
    """A daemon that runs with saboteur.c preloaded.

    `folder` must lie outside the image filter, or the library's own samples would be stored.
    """

    def __init__(self, cli, folder):
        self.cli = cli
        self.process = None
        library = compile_c(
            folder / "saboteur.so", Path(__file__).with_suffix(".c"), "-shared", "-fPIC", "-ldl"
        )
        with open(folder / "plan", "w+b") as file:
            file.truncate(ctypes.sizeof(Plan))
            self.plan = Plan.from_buffer(mmap.mmap(file.fileno(), 0))
        self._config = folder / "opctl.toml"
        self._config.write_text(
            f'image = "{cli.own_images}"\ndependents = "lib"\nevent = "cpu-clock"\n'
            f'frequency = {FREQUENCY}\nflush_interval = "1h"\n'
        )
        self._environment = {
            "LD_PRELOAD": str(library),
            "SABOTEUR_STORE": str(cli.session_dir),
            "SABOTEUR_PLAN": str(folder / "plan"),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def launch(self):
        self.process = subprocess.Popen(
            [OPCTLD, "--session-dir", self.cli.session_dir, "--config", self._config],
            env=self._environment,
        )

    def settled(self):
        """Return the status after the first pass of maintenance, or None if the daemon ends."""

        def look():
            with contextlib.suppress(opctl.OpctlError):
                status = self.cli.client.status()
                return status["store"]["passes"] and [status]
            return self.process.poll() is not None and [None]

        return wait_until(look)[0]

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @contextlib.contextmanager
    def armed(self, target, first="*", *, error=0, lasts=False):
        plan = self.plan
        plan.target, plan.error, plan.lasts = target, error, lasts
        plan.calls, plan.first, plan.struck = 0, first.encode(), b""
        plan.is_armed = True
        try:
            yield
        finally:
            plan.is_armed = False

    @property
    def struck(self):
        """Return the call that was last sabotaged, and its file, or "" if it never came."""
        return self.plan.struck.decode()

    def pending(self):
        """Drain the rings without writing, and return the number of pending samples."""
        self.cli.client._recent(None)
        return self.cli.client.status()["samples"]["pending"]
