"""Command prefixes that give a test's programs FUSE mounts, in namespaces that end with them."""

import os
import shlex
import shutil

import pytest

from tests.support.programs import compile_c

# The server ends with the command, as a container's does.
_SERVING = """
setpriv --pdeathsig KILL {server} -f {backing} {folder} </dev/null >&2 & server=$!
until grep -q ' {folder} ' /proc/self/mountinfo; do kill -0 $server || exit; sleep 0.01; done
"$@"; status=$?
{{ kill -KILL $server; wait $server; }} 2>/dev/null; exit $status
"""


def shell(script):
    return "sh", "-c", script, "sh"


def with_fuse_device(scratch):
    """Return a prefix under which anyone may open /dev/fuse, as udev has it on a real node."""
    if not shutil.which("bindfs") or not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs bindfs and /dev/fuse")
    (folder := scratch / "devices").mkdir(exist_ok=True)
    script = (
        f"mount -t tmpfs devices {folder} && mknod -m666 {folder}/fuse c 10 229 && "
        f'mount --bind {folder}/fuse /dev/fuse && exec "$@"'
    )
    return "unshare", "--mount", *shell(script)


def become(uid, *groups):
    listed = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    return "setpriv", f"--reuid={uid}", f"--regid={uid}", listed


def serving(backing, folder, *options, **faults):
    """Return a prefix that mounts `backing` at `folder`. file_server.c has the `faults`."""
    server = ["bindfs", *options]
    if faults:
        library = backing.with_name("file_server.so")
        if not library.exists():
            compile_c(library, "file_server.c", "-shared", "-fPIC")
        settings = (f"{name.upper()}={value}" for name, value in faults.items())
        server = ["env", f"LD_PRELOAD={library}", *settings, *server]
    return shell(_SERVING.format(server=shlex.join(server), backing=backing, folder=folder))


def rootless(scratch, uid):
    """Return a prefix that runs a command as a user, in user and mount namespaces of theirs."""
    return *with_fuse_device(scratch), *become(uid), "unshare", "--map-root-user", "--mount"


def named_share(symbols):
    assert symbols.total() > 100
    return sum(n for name, n in symbols.items() if "+0x" not in name) / symbols.total()
