"""The installed `opctl` command, bound to one session directory."""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil

import opctl
from tests.support.checks import wait_until

OPCTL = str(Path(sys.executable).parent / "opctl")
OPCTLD = OPCTL + "d"
# Numbers that no account has.
ALICE, BOB = 61001, 61002
FREQUENCY = 4000
_PATCHED_DAEMON = """
import pkgutil, opctld.main
for name, value in {constants!r}.items():
    module, _, constant = name.rpartition(".")
    pkgutil.resolve_name(name)  # Fails if the constant has been renamed.
    setattr(pkgutil.resolve_name(module), constant, value)
opctld.main.main()
"""


class Daemon(psutil.Process):
    def suspend(self):
        """Wait until every thread has stopped. On a busy machine, some run on after the signal."""
        super().suspend()

        def is_stopped():
            with contextlib.suppress(psutil.NoSuchProcess):  # A thread has just ended.
                states = {psutil.Process(thread.id).status() for thread in self.threads()}
                return states == {psutil.STATUS_STOPPED}

        wait_until(is_stopped)


class Opctl:
    """Runs commands on one session directory.

    `own_images` is the default image filter. It covers the test's own programs, so that no other
    process of the machine is ever stored.
    """

    def __init__(self, session_dir, own_images=None):
        self.session_dir = Path(session_dir)
        self.own_images = own_images
        self.client = opctl.Client(session_dir)
        self._daemons = []

    def attempt(self, command, *arguments, prefix=(), **options):
        line = [*prefix, OPCTL, command, "--session-dir", self.session_dir, *arguments]
        return subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)

    def __call__(self, command, *arguments, **options):
        result = self.attempt(command, *arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, command, *arguments):
        return json.loads(self(command, "--json", *arguments))

    def start(self, *arguments, **options):
        """Start sampling and return the daemon. The default is cpu-clock, whose rate is exact."""
        defaults = {"--image": self.own_images, "--event": "cpu-clock", "--frequency": FREQUENCY}
        filled = [word for item in defaults.items() if item[0] not in arguments for word in item]
        self("start", *filled, *arguments, **options)
        self._daemons.append(Daemon(self.client.status()["pid"]))
        return self._daemons[-1]

    def launch_patched(self, constants, *, prefix=()):
        """Launch a daemon in which `constants`, by their dotted names, have other values.

        This is how a test shortens a timeout, so the daemon itself needs no switch for tests.
        """
        config = self.session_dir.with_name("patched.toml")
        config.write_text(f'image = "{self.own_images}"\nevent = "cpu-clock"\n')
        code = _PATCHED_DAEMON.format(constants=constants)
        options = "--session-dir", self.session_dir, "--config", config
        self._daemons.append(psutil.Popen([*prefix, sys.executable, "-c", code, *options]))

        def is_running():
            assert self._daemons[-1].poll() is None
            with contextlib.suppress(opctl.OpctlError):
                return self.client.status()["state"] == "running"

        wait_until(is_running)

    def stored(self, by, **selection):
        """Return the stored samples, keyed by one dimension or by a tuple of several."""
        counts = Counter()
        for row in opctl.load(self.session_dir, **selection).rows(by):
            values = tuple(row[name] for name in by.split(","))
            counts[values if values[1:] else values[0]] += row["samples"]
        return counts

    def dumped(self, by, **selection):
        self.client.dump()
        return self.stored(by, **selection)

    def kill(self):
        daemon = psutil.Process(self.client.status()["pid"])
        daemon.kill()
        wait_until(lambda: has_ended(daemon))

    def clean_up(self):
        for daemon in self._daemons:
            with contextlib.suppress(psutil.Error):
                daemon.send_signal(signal.SIGCONT)
        with contextlib.suppress(opctl.OpctlError):
            self.client.shutdown()
        for daemon in self._daemons:
            with contextlib.suppress(psutil.Error):
                daemon.kill()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def as_user(uid, work, groups=()):
    """Call a function in a child with another uid. Its modules must be imported already."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setgroups(groups)
            os.setgid(uid)
            os.setuid(uid)
            try:
                outcome = work()
            except opctl.OpctlError as error:
                outcome = error
            os.write(writer, pickle.dumps(outcome))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(data)


def unprivileged(uid):
    """Return a prefix that runs a command as a user, who can still read root's installation."""
    capability = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *capability]
