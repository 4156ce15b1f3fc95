"""What both kinds of package say of opctl."""

import importlib.metadata
import sys
from pathlib import Path

SOURCES = Path(__file__).parents[2]
DISTRIBUTION = importlib.metadata.distribution("opctl")
VERSION = DISTRIBUTION.version
SUMMARY = DISTRIBUTION.metadata["Summary"]
DESCRIPTION = """\
A root daemon samples every CPU and keeps a small file for each binary.
Reports show later where the time went, with no rebuild and no wrapper.
Start it with: systemctl enable --now opctld"""

# Byte code and some of the wheels fit one minor version: the one that is running now.
PYTHON = Path(f"/usr/bin/python3.{sys.version_info.minor}")
HOME = Path("/usr/lib/opctl")


def scriptlet(body: str) -> str:
    """Return `body` with service.sh before it, since it may run while no file is installed."""
    return f"{Path(__file__).with_name('service.sh').read_text()}\n{body}\n"
