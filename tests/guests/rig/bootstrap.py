"""Installs a minimal Debian of some release, into a tar archive."""

import shlex
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from tests.guests.rig.cache import make_once
from tests.guests.rig.machines import Unavailable
from tests.guests.rig.releases import Release

_PYTHON_VERSION = "3.11"
_PYTHON_PREFIX = Path("/usr/lib/conda-python")


def bootstrap(release: Release, archive: Path, packages: Iterable[str], *hooks: str) -> None:
    """Write the archive. The hooks are mmdebstrap's, and run once the packages are installed."""
    if release.lacks_python:
        deb = make_once(release.cache / "python.deb", _pack_python)
        installer = 'chroot "$1" sh -ec "dpkg --install /python.deb >/dev/null; rm /python.deb"'
        hooks = (f"upload {shlex.quote(str(deb))} /python.deb", installer, *hooks)
    command = [
        *("mmdebstrap", "--quiet", "--variant=apt", f"--include={','.join(packages)}"),
        *(f"--aptopt={setting}" for setting in _mirror_settings()),
        # As Debian's installer does. mmdebstrap alone leaves Debian 11's /bin and /lib apart.
        '--setup-hook=for name in bin lib lib64 sbin; do mkdir -p "$1/usr/$name";'
        ' ln -s "usr/$name" "$1/$name"; done',
        *(f"--customize-hook={hook}" for hook in hooks),
        *(release.name, str(archive), str(release.write_sources(archive.parent))),
    ]
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True)


def _mirror_settings() -> list[str]:
    """Return how the host's apt treats its mirror's dates, which mmdebstrap does not inherit."""
    names = "Acquire::Check-Valid-Until", "Acquire::Check-Date"
    return subprocess.check_output(["apt-config", "dump", *names], text=True).splitlines()


def _pack_python(deb: Path) -> None:
    """Pack conda-forge's Python under the name that later releases give theirs, as a site would."""
    if not shutil.which("micromamba"):
        raise Unavailable(
            "this release's Python is too old, and micromamba is not here for another"
        )
    tree, name = deb.with_name("tree"), f"python{_PYTHON_VERSION}"
    prefix = tree / _PYTHON_PREFIX.relative_to("/")
    installer = [
        *("micromamba", "create", "--quiet", "--yes", "--always-copy", "--channel=conda-forge"),
        *(f"--prefix={prefix}", f"--relocate-prefix={_PYTHON_PREFIX}"),
    ]
    subprocess.run([*installer, f"python={_PYTHON_VERSION}"], check=True)
    # A guest cannot keep byte code, so would compile the library again after each boot.
    compiler = prefix / "bin" / name, "-I", "-m", "compileall", "-q", "-f", "-x", "/tests?/"
    options = "--invalidation-mode=unchecked-hash", "-s", tree, "-p", "/"
    subprocess.run([*compiler, *options, prefix / "lib" / name], check=True)
    (tree / "usr/bin").mkdir()
    (tree / "usr/bin" / name).symlink_to(_PYTHON_PREFIX / "bin" / name)
    (tree / "DEBIAN").mkdir()
    (tree / "DEBIAN/control").write_text(
        f"Package: {name}\nVersion: {_PYTHON_VERSION}\nArchitecture: all\n"
        "Maintainer: opctl <root@localhost>\nDescription: conda-forge's Python\n"
    )
    packer = "dpkg-deb", "--root-owner-group", "-Znone", "--build"
    subprocess.run([*packer, tree, deb], stdout=subprocess.DEVNULL, check=True)
