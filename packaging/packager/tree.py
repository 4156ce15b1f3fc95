"""Lays out the files that both kinds of package install."""

import compileall
import gzip
import os
import py_compile
import shutil
import subprocess
import sys
from pathlib import Path

from packager import completions, manuals
from packager.programs import Program, find_programs
from packager.project import HOME, PYTHON, SOURCES

_SITE_PACKAGES = HOME / "lib" / PYTHON.name / "site-packages"
# Isolated, because on a cluster `module load` sets PYTHONPATH and PYTHONHOME for other Pythons.
_LAUNCHER = """\
#!{home}/bin/python -I
import sys

from {module} import {function}

sys.exit({function}())
"""


def lay_out(root: Path, wheels: Path) -> None:
    _add_python(root, wheels)
    add_programs(root, find_programs())
    add_system_files(root, SOURCES)
    for page in (SOURCES / "README.md", SOURCES / "CHANGELOG.md", *SOURCES.glob("docs/**/*.md")):
        _copy(page, root / "usr/share/doc/opctl" / page.relative_to(SOURCES))


def add_programs(root: Path, programs: list[Program]) -> None:
    for program in programs:
        launcher = _LAUNCHER.format(home=HOME, module=program.module, function=program.function)
        _write(root / "usr/bin" / program.name, launcher.encode(), 0o755)
        for place, script in completions.scripts(program).items():
            _write(root / "usr/share" / place, script.encode())
        for name, page in manuals.pages(program).items():
            packed = gzip.compress(page.encode(), mtime=0)
            _write(root / f"usr/share/man/man{program.section}/{name}.{program.section}.gz", packed)


def add_system_files(root: Path, sources: Path) -> None:
    """Add all of etc/ and of packaging/systemd/."""
    for path in (sources / "etc").rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            _copy(path, root / "etc/opctl" / path.relative_to(sources / "etc"))
    for path in (sources / "packaging/systemd").iterdir():
        if path.suffix in (".sysusers", ".tmpfiles"):
            _copy(path, root / f"usr/lib/{path.suffix[1:]}.d/{path.stem}.conf")
        else:
            _copy(path, root / "usr/lib/systemd/system" / path.name)


def installed_paths(root: Path, pattern: str) -> list[Path]:
    """Return the files that match, as they will be named once installed."""
    files = (path for path in root.glob(pattern) if not path.is_dir())
    return sorted("/" / path.relative_to(root) for path in files)


def _add_python(root: Path, wheels: Path) -> None:
    """Add a virtual environment, so that the processes that opctl starts find the same modules."""
    home, modules = (root / path.relative_to("/") for path in (HOME, _SITE_PACKAGES))
    settings = f"home = {PYTHON.parent}\ninclude-system-site-packages = false\n"
    _write(home / "pyvenv.cfg", settings.encode())
    (home / "bin").mkdir()
    (home / "bin/python").symlink_to(os.path.relpath(PYTHON, HOME / "bin"))

    pip = sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"
    options = "--no-index", "--no-deps", "--no-compile", f"--target={modules}"
    subprocess.run([*pip, *options, *sorted(wheels.glob("*.whl"))], check=True)
    # Commands, and ClusterShell's sample settings and manuals. Its groups are the site's own.
    for folder in ("bin", "etc", "share"):
        shutil.rmtree(modules / folder)
    # The first name the builder's folders. The second is 12 MB, and for PyPy.
    for pattern in ("*.dist-info/direct_url.json", "zstandard/_cffi.*"):
        for path in modules.glob(pattern):
            path.unlink()

    # Users cannot write byte code here, so without this each command would compile its modules.
    # Unchecked, since the package manager replaces both files together, and may change their dates.
    if not compileall.compile_dir(
        modules,
        ddir=_SITE_PACKAGES,
        quiet=1,
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
    ):
        sys.exit(f"packager: {PYTHON} cannot compile every module")


def _copy(source: Path, target: Path) -> None:
    _write(target, source.read_bytes(), 0o755 if source.stat().st_mode & 0o100 else 0o644)


def _write(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)
