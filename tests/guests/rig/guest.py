"""Boots a guest under QEMU's emulation, and runs commands in it."""

import contextlib
import json
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.guests.rig.initramfs import write_initramfs
from tests.guests.rig.kernel import Kernel
from tests.guests.rig.machines import Machine

_REPLY_SECONDS = 240
# Ends an emulator that has outlived a killed test run.
_MAX_RUN_SECONDS = 1800


class GuestError(Exception):
    pass


class Guest:
    def __init__(self, channel: socket.socket) -> None:
        channel.settimeout(_REPLY_SECONDS)
        self._stream = channel.makefile("rw")
        self._is_in_step = True
        self._receive("booting")

    def run(self, script: str) -> str:
        """Run shell commands as root, up to the first that fails. Returns what they printed."""
        if not self._is_in_step:
            raise GuestError("the guest never finished an earlier command")
        print(json.dumps(script), file=self._stream, flush=True)
        reply = self._receive(f"running `{script}`")
        if reply["status"]:
            raise GuestError(f"`{script}` ended with {reply['status']}:\n{reply['stderr']}")
        return str(reply["stdout"])

    def _receive(self, activity: str) -> Any:
        self._is_in_step = False
        try:
            line = self._stream.readline()
        except OSError as error:
            raise GuestError(f"no answer from the guest while {activity}: {error}") from None
        if not line:
            raise GuestError(f"the guest ended while {activity}")
        self._is_in_step = True
        return json.loads(line)


@contextlib.contextmanager
def boot(machine: Machine, kernel: Kernel, share: Path, log: Path) -> Iterator[Guest]:
    """Boot a guest. `share` has the same path on both sides, and is all that it can write to."""
    initramfs = log.with_suffix(".cpio")
    write_initramfs(initramfs, kernel, machine.busybox)
    ours, theirs = socket.socketpair()
    init = " ".join(f'"{word}"' for word in machine.init)
    options = " ".join(("panic=-1", "quiet", "loglevel=5", *machine.kernel_options))
    kernel_line = f'console={machine.console} {options} share="{share}" -- {init}'
    command = [
        *("timeout", "--foreground", str(_MAX_RUN_SECONDS), *machine.emulator),
        *("-accel", "tcg", "-smp", str(machine.cpus), "-m", "1024"),
        *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-kernel", str(kernel.image), "-initrd", str(initramfs), "-append", kernel_line),
        *_root_options(machine.root),
        *("-virtfs", _export(share, "share")),
        *("-chardev", f"socket,id=agent,fd={theirs.fileno()}"),
        *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent,nr=1"),
    ]
    with theirs, open(log, "wb") as console:
        emulator = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            pass_fds=[theirs.fileno()],
        )
    with ours, emulator:
        try:
            yield Guest(ours)
        finally:
            emulator.terminate()


def _root_options(root: Path) -> tuple[str, str]:
    if root.is_dir():
        return "-virtfs", _export(root, "root") + ",readonly=on"
    return "-drive", f"file={_escape(root)},format=raw,if=virtio,readonly=on"


def _export(folder: Path, tag: str) -> str:
    return f"local,path={_escape(folder)},mount_tag={tag},security_model=none,multidevs=remap"


def _escape(path: Path) -> str:
    return str(path).replace(",", ",,")
