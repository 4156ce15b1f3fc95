"""How opctl starts its own other programs."""

import sys


def python_command(module: str) -> list[str]:
    """Run a module of this installation: nothing from PATH, PYTHONPATH or the current folder."""
    return [sys.executable, "-E", "-P", "-X", "utf8", "-m", module]
