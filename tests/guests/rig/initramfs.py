"""Packs the initramfs, whose one job is to mount the guest's root."""

import subprocess
import tempfile
from pathlib import Path

from tests.guests.rig.kernel import Kernel

_DRIVERS = (
    "virtio_pci",
    "virtio_console",
    "9pnet_virtio",
    "9p",
    "overlay",
    "virtio_blk",
    "squashfs",
)


def write_initramfs(target: Path, kernel: Kernel, busybox: Path) -> None:
    """Write the initramfs. `busybox` is a static one for the guest's architecture."""
    files = {
        "init": Path(__file__).with_name("init").read_bytes(),
        "busybox": busybox.read_bytes(),
    }
    for position, (name, content) in enumerate(kernel.drivers(_DRIVERS).items()):
        files[f"{position:02}-{name}.ko"] = content
    with tempfile.TemporaryDirectory() as folder, open(target, "wb") as archive:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
            Path(folder, name).chmod(0o755)
        subprocess.run(
            ["cpio", "--create", "--format=newc", "--quiet"],
            input="\n".join(files).encode(),
            cwd=folder,
            stdout=archive,
            check=True,
        )
