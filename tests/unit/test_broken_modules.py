"""A module that fails to load gets the cure, and any other stray error its traceback."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
sys.path.insert(0, {folder!r})
import opcollect.perf
opcollect.perf.__path__.insert(0, {folder!r})
from {module} import main
sys.exit(main())
"""
STALE = "Ring size changed, may indicate binary incompatibility"


def run(folder, module, *arguments):
    program = PROGRAM.format(folder=str(folder), module=module)
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    "command",
    [("opctl.cli", "stat", "true"), ("opctl.cli", "events"), ("oprofile.ocount", "true")],
    ids=" ".join,
)
def test_stale_extension_is_reported_with_the_cure(tmp_path, command):
    (tmp_path / "syscalls.py").write_text(f"raise ValueError({STALE!r})")

    result = run(tmp_path, *command)

    cause, cure = result.stderr.splitlines()
    assert result.returncode == 1
    assert cause.endswith(f"a part of opctl cannot be loaded: {STALE}")
    assert "reinstall" in cure


def test_error_after_loading_is_not_blamed_on_the_installation(tmp_path):
    (tmp_path / "faulty.py").write_text(
        "from opctl.cli import guarded\ndef main(): return guarded('opctl', lambda: 1 // 0)"
    )

    assert run(tmp_path, "faulty").stderr.splitlines()[-1].startswith("ZeroDivisionError")
