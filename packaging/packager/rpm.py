"""Packs a laid-out tree as an rpm."""

import shutil
import subprocess
from pathlib import Path

from packager.project import DESCRIPTION, HOME, PYTHON, SUMMARY, VERSION, scriptlet
from packager.tree import installed_paths

# $1 is the number of versions that will be installed afterwards.
_SCRIPTS = {
    "pre": 'if [ "$1" -gt 1 ]; then interrupt_service; fi',
    "post": "add_group",
    "posttrans": "resume_service",  # Only by then are the old version's files gone.
    "preun": 'if [ "$1" = 0 ]; then retire_service; fi',
    "postun": 'if [ "$1" = 0 ]; then\n    reload_units\n    mention_profiles\nfi',
}
_HEAD = """\
# The tree is finished: nothing is to be stripped, compiled or given another interpreter.
%global __os_install_post %{{nil}}
%global debug_package %{{nil}}
%global _build_id_links none
# The bundled modules are for opctl alone, and need nothing of the system's Python but itself.
%global __python_requires %{{nil}}
%global __pythondist_requires %{{nil}}
%global __requires_exclude ^{home}/

Name: opctl
Version: {version}
Release: {release}%{{?dist}}
Summary: {summary}
License: Unspecified
AutoProv: no
Requires: {python}
Requires(post): (systemd or /usr/sbin/groupadd)
Recommends: libdebuginfod.so.1()(64bit), libdw.so.1()(64bit), libpfm.so.4()(64bit)
Conflicts: oprofile

%description
{description}

%install
cp -a '{root}/.' '%{{buildroot}}'
"""


def pack(root: Path, release: str, output: Path) -> Path:
    work = root.parent / "rpmbuild"
    spec = root.parent / "opctl.spec"
    spec.write_text(_spec(root, release))
    command = ["rpmbuild", "--quiet", "-bb", f"--define=_topdir {work}", str(spec)]
    subprocess.run(command, check=True)
    (package,) = work.glob("RPMS/*/*.rpm")
    return Path(shutil.move(package, output / package.name))


def _spec(root: Path, release: str) -> str:
    head = _HEAD.format(
        version=VERSION,
        release=release,
        summary=SUMMARY,
        description=DESCRIPTION,
        python=PYTHON,
        home=HOME,
        root=root,
    )
    scripts = (f"%{name}\n{scriptlet(body).replace('%', '%%')}" for name, body in _SCRIPTS.items())
    return "\n".join([head, *scripts, "%files", "%defattr(-,root,root,-)", *_files(root), ""])


def _files(root: Path) -> list[str]:
    """Return the lines of %files. The package owns its own folders, and no other package's."""
    whole = HOME, Path("/usr/share/doc/opctl")
    lines = list(map(str, whole))
    lines += [f"%dir /{path.relative_to(root)}" for path in sorted(root.glob("etc/opctl/**/"))]
    lines += [f"%config(noreplace) {path}" for path in installed_paths(root, "etc/**/*")]
    for path in installed_paths(root, "usr/**/*"):
        if not any(map(path.is_relative_to, whole)):
            lines.append(str(path))
    return lines
