"""OProfile's command names, with a home and a session directory of a test's own."""

import os
import subprocess
from pathlib import Path

from tests.support.command import OPCTL

BIN = Path(OPCTL).parent


class OldCommands:
    """Runs OProfile's commands with a HOME of their own, where `opcontrol` writes its settings."""

    def __init__(self, home, session_dir):
        home.mkdir(exist_ok=True)
        self.daemonrc = home / ".oprofile/daemonrc"
        self.environment = os.environ | {"HOME": str(home), "OPCTL_SESSION_DIR": str(session_dir)}

    def _line(self, program, arguments, prefix):
        return list(map(str, [*prefix, BIN / program, *arguments]))

    def attempt(self, program, *arguments, prefix=(), **options):
        line = self._line(program, arguments, prefix)
        return subprocess.run(line, env=self.environment, capture_output=True, text=True, **options)

    def __call__(self, program, *arguments, **options):
        result = self.attempt(program, *arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def launch(self, program, *arguments, prefix=()):
        """Start a command, and return once it says how to stop it, when it is measuring."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        line = self._line(program, arguments, prefix)
        process = subprocess.Popen(line, env=self.environment, **pipes)
        said = ""
        while "SIGINT" not in said:
            said += (more := process.stderr.readline())
            assert more, said
        return process
