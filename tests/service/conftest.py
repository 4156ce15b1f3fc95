import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from tests.service.container import Container
from tests.support.command import FREQUENCY, OPCTL
from tests.support.programs import compile_c

CONFIG = {"event": ["cpu-clock"], "frequency": FREQUENCY, "image": ["*/spin*"]}


class Node(Container):
    """A container with the socket unit listening, and /opt/spin to run."""

    def configure(self, **settings):
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in (CONFIG | settings).items())
        self.path("/etc/opctl/opctl.toml").write_text("".join(lines))

    def override(self, *lines, unit="opctld.service"):
        folder = self.path(f"/run/systemd/system/{unit}.d")
        folder.mkdir(parents=True, exist_ok=True)
        section = unit.partition(".")[2].capitalize()
        (folder / "test.conf").write_text("\n".join([f"[{section}]", *lines, ""]))
        self("systemctl", "daemon-reload")

    def status(self):
        return json.loads(self(OPCTL, "status", "--json"))

    def stored(self, by, *selection):
        report = json.loads(self(OPCTL, "report", "--json", "--by", by, *selection))
        return Counter({row[by]: row["samples"] for row in report["rows"]})

    def logged(self, kind):
        return self.journal(f"OPCTL_KIND={kind}")


@pytest.fixture(scope="session")
def static_spin(public):
    return compile_c(public / "static" / "spin", "spin.c", "-static")


@pytest.fixture
def node(static_spin):
    if not shutil.which("systemd-nspawn"):
        pytest.skip("needs systemd-nspawn")
    if not Path("/lib").is_symlink():
        pytest.skip("the container shares /usr, so needs a machine whose /lib is merged into it")
    with tempfile.TemporaryDirectory(prefix="opctl-node-") as folder:
        root = Path(folder) / Path(folder).name
        (root / "opt").mkdir(parents=True)
        shutil.copy(static_spin, root / "opt")
        with Node(root).booted() as booted:
            booted.configure()
            booted("systemctl", "start", "opctld.socket")
            yield booted
