"""A store on file systems of the test's own, in a mount namespace that ends with the test."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.checks import wait_until
from tests.support.command import Opctl


class Confined(Opctl):
    """Runs commands in a mount namespace. `client` is outside, and needs only the socket."""

    def __init__(self, session_dir, own_images, holder):
        super().__init__(session_dir, own_images)
        self.enter = ["nsenter", f"--mount=/proc/{holder}/ns/mnt"]
        self._root = Path(f"/proc/{holder}/root")

    def attempt(self, command, *arguments, prefix=(), **options):
        options.setdefault("timeout", 120)
        return super().attempt(command, *arguments, prefix=[*self.enter, *prefix], **options)

    def seen(self, path):
        """Return a path by which the test reaches what the namespace has at `path`."""
        return self._root / path.relative_to("/")

    def mount(self, *arguments):
        subprocess.run([*self.enter, "mount", *arguments], check=True)

    def mount_tmpfs(self, path, options="size=16m"):
        self.seen(path).mkdir(0o700, exist_ok=True)
        self.mount("-t", "tmpfs", "-o", f"{options},mode=700", "store", path)

    @contextlib.contextmanager
    def served_by_fuse(self):
        """Put the store on FUSE, and yield the server. While it is suspended, every call hangs."""
        if not shutil.which("bindfs") or not os.access("/dev/fuse", os.W_OK):
            pytest.skip("needs bindfs and /dev/fuse")
        backing = self.session_dir.with_name("backing")
        for folder in (backing, self.session_dir):
            folder.mkdir(0o700)
        uncached = "entry_timeout=0,attr_timeout=0"
        command = [*self.enter, "bindfs", "-f", "-o", uncached, backing, self.session_dir]
        with psutil.Popen(command) as server:
            try:
                mounts = self._root.with_name("mounts")
                wait_until(lambda: server.poll() or f" {self.session_dir} " in mounts.read_text())
                if server.poll():
                    pytest.skip("FUSE cannot be mounted here")
                yield server
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    server.kill()  # Whatever waits for it then fails.


@contextlib.contextmanager
def confined(session_dir, own_images):
    command = ["unshare", "--mount", "--propagation=private", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("no mount namespace can be made here")
        cli = Confined(session_dir, own_images, holder.pid)
        try:
            yield cli
        finally:
            cli.clean_up()
