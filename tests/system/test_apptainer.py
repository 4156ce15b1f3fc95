"""A real Apptainer image, in each way that an ordinary user can have it mounted."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support.command import ALICE, OPCTL, Opctl, unprivileged
from tests.support.fuse import become, with_fuse_device
from tests.support.programs import compile_c, inside, run
from tests.support.pythons import folded
from tests.support.users import User

pytestmark = pytest.mark.needs_perf

INSTALLATION = Path(__file__).parents[2] / "build/apptainer"
APPTAINER = *become(ALICE), "apptainer", "--silent"
# The options, and the file system that then holds the program.
WAYS = {
    "default": ("", "overlay"),
    "underlay": ("--underlay", "fuse.squashfuse_ll"),
    "writable tmpfs": ("--writable-tmpfs", "fuse.fuse-overlayfs"),
    "overlay folder": ("--overlay changes", "overlay|fuse.fuse-overlayfs"),
    "overlay image": ("--overlay changes.img", "overlay|fuse.fuse-overlayfs"),
    "fakeroot": ("--fakeroot --ignore-fakeroot-command --underlay", "fuse.squashfuse_ll"),
    "contained": ("--containall --writable-tmpfs", "fuse.fuse-overlayfs"),
    "unpacked": ("--unsquash", "overlay"),
}


class Node:
    """Runs commands where Alice has an account, and may use Apptainer and FUSE."""

    def __init__(self, folder):
        self.home = User(ALICE, folder).home
        (self.home / "changes").mkdir()
        os.chown(self.home / "changes", ALICE, ALICE)
        (folder / "passwd").write_text(f"alice:x:{ALICE}:{ALICE}::{self.home}:/bin/sh\n")
        (folder / "group").write_text(f"alice:x:{ALICE}:\n")
        replacing = {f"/etc/{name}": folder / name for name in ("passwd", "group")}
        self._root = User(0, folder, replacing=replacing)
        settings = f"HOME={self.home}", f"PATH={INSTALLATION}/bin:/usr/bin:/usr/sbin"
        self._prefix = *with_fuse_device(folder), "env", f"--chdir={self.home}", *settings

    def run(self, *command):
        result = self._root.run(*self._prefix, *command)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="module")
def node(public):
    """An installation, and an image with /opt/callers and its libraries."""
    if not (INSTALLATION / "bin/apptainer").exists():
        if not shutil.which("micromamba"):
            pytest.skip("needs micromamba, to install Apptainer")
        run("micromamba", "create", "-qy", "-p", INSTALLATION, "-c", "conda-forge", "apptainer")
    root = public / "apptainer/root"
    library = compile_c(root / "opt/librelay.so", "callers.c", "-DLIBRARY", "-shared", "-fPIC")
    compile_c(
        root / "opt/callers", "callers.c", f"-L{library.parent}", "-lrelay", "-Wl,-rpath,/opt"
    )
    programs = "/bin/sh", "/bin/cat"
    for path in {*programs, *re.findall(r"\s(/\S+) \(", run("ldd", *programs))}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    node = Node(root.parent)
    node.run(*APPTAINER, "build", "image.sif", root)
    node.run(*APPTAINER, "overlay", "create", "--size", 64, "changes.img")
    return node


def assert_whole_stacks(cli):
    stacks = folded(cli, "--image", "/opt/callers")
    whole = sum(n for stack, n in stacks.items() if stack.startswith("_start;"))
    assert whole >= 0.95 * stacks.total() > 500, stacks.most_common(10)
    assert sum(n for stack, n in stacks.items() if stack.endswith("main;relay;burn")) > 100


@pytest.mark.parametrize("way", WAYS)
def test_program_has_its_names_and_stacks(cli, cgroup, node, way):
    options, kinds = WAYS[way]
    script = "/opt/callers 1; cat /proc/self/mountinfo"
    cli.start("--cgroup", cgroup, "--image", "all", "--callgraph", "dwarf", "--frequency", 1000)

    line = *APPTAINER, "exec", *options.split(), "image.sif", "sh", "-c", script
    mounts = dict(re.findall(r"(?m)^(?:\S+ ){4}(\S+) .* - (\S+)", node.run(*inside(cgroup, *line))))
    cli("stop")

    assert re.fullmatch(kinds, mounts.get("/opt") or mounts["/"])
    assert_whole_stacks(cli)


def test_ordinary_users_recording_has_them_too(node):
    record = OPCTL, "record", "--event", "cpu-clock:u", "--frequency", 1000, "--callgraph", "dwarf"
    command = "apptainer", "--silent", "exec", "--underlay", "image.sif", "/opt/callers", 1

    node.run(*unprivileged(ALICE), *record, "--", *command)

    assert_whole_stacks(Opctl(node.home / "opctl_data"))
