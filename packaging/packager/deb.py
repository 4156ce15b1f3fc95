"""Packs a laid-out tree as a deb."""

import hashlib
import subprocess
import textwrap
from pathlib import Path

from packager.project import DESCRIPTION, PYTHON, SUMMARY, VERSION, scriptlet
from packager.tree import installed_paths

_SCRIPTS = {
    "postinst": "add_group\nresume_service",
    "prerm": "case $1 in\nremove) retire_service ;;\n*) interrupt_service ;;\nesac",
    "postrm": 'if [ "$1" = remove ]; then\n    reload_units\n    mention_profiles\nfi',
}


def pack(root: Path, release: str, output: Path) -> Path:
    # Debian's zsh keeps site-functions for /usr/local.
    (root / "usr/share/zsh/site-functions").rename(root / "usr/share/zsh/vendor-completions")
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    files = [path for path in sorted(root.rglob("*")) if path.is_file() and not path.is_symlink()]
    control = root / "DEBIAN"
    control.mkdir()
    fields = {
        "Package": "opctl",
        "Version": f"{VERSION}-{release}",
        "Architecture": architecture,
        "Maintainer": "opctl <root@localhost>",
        "Installed-Size": sum(path.stat().st_size // 1024 + 1 for path in files),
        "Depends": f"{PYTHON.name}, systemd | passwd, {_libraries(root)}",
        "Recommends": "bsdutils, libdebuginfod1, libdw1, libpfm4",
        "Conflicts": "oprofile",
        "Section": "devel",
        "Priority": "optional",
        "Description": f"{SUMMARY}\n{textwrap.indent(DESCRIPTION, ' ')}",
    }
    lists = {
        "control": [f"{name}: {value}" for name, value in fields.items()],
        "conffiles": list(map(str, installed_paths(root, "etc/**/*"))),
        "md5sums": [f"{_md5(path)}  {path.relative_to(root)}" for path in files],
    }
    for name, lines in lists.items():
        (control / name).write_text("".join(f"{line}\n" for line in lines))
    for name, body in _SCRIPTS.items():
        (control / name).write_text(f"#!/bin/sh\nset -e\n{scriptlet(body)}")
        (control / name).chmod(0o755)
    package = output / f"opctl_{fields['Version']}_{architecture}.deb"
    compression = "-Zxz", "-z1"  # The dpkg of Debian 11 has no zstd.
    command = ["dpkg-deb", "--root-owner-group", *compression, "--build", str(root), str(package)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return package


def _libraries(root: Path) -> str:
    """Return the packages that the extensions link to, with their least versions."""
    # The tool runs only in something that looks like a source package.
    (root.parent / "debian").mkdir()
    (root.parent / "debian/control").touch()
    command = ["dpkg-shlibdeps", "-O", "--warnings=0", *map(str, root.rglob("*.so"))]
    answer = subprocess.check_output(command, cwd=root.parent, text=True)
    return answer.strip().removeprefix("shlibs:Depends=")


def _md5(path: Path) -> str:
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
