"""Builds programs, and opctl as the working tree has it, for a guest of another architecture.

It uses clang, because Debian's cross gcc cannot be installed beside gcc-multilib.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.guests.rig.root import byte_compile, python_name

_PROJECT = Path(__file__).parents[3]
_METADATA = tomllib.loads((_PROJECT / "pyproject.toml").read_text())
REQUIREMENTS = tuple(_METADATA["project"]["dependencies"])


class CrossCompiler:
    def __init__(self, root: Path, cpu: str) -> None:
        self._root = root
        self._libraries = root / f"usr/lib/{cpu}-linux-gnu"
        self._target = f"--target={cpu}-linux-gnu", f"--sysroot={root}"

    @property
    def flags(self) -> tuple[str, ...]:
        """Return the options with which clang compiles and links for the guest."""
        return (*self._target, "-fuse-ld=lld")

    def install_opctl(self, target: Path, cache: Path) -> None:
        """Lay out the packages in `target`. The extensions are cached in `cache`."""
        self._build_extensions(cache)
        for place in _METADATA["tool"]["setuptools"]["packages"]["find"]["where"]:
            sources = _PROJECT / place
            unwanted = shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__")
            shutil.copytree(sources, target, ignore=unwanted, dirs_exist_ok=True)
        for source in target.rglob("*.pyx"):
            extension = source.with_suffix(".abi3.so")
            shutil.copy(cache / "lib" / extension.relative_to(target), extension)
        byte_compile(target)

    def _build_extensions(self, cache: Path) -> None:
        """Build through setup.py, and so with the flags of a real build."""
        # As part of the commands, the guest's folders precede the host's, which setuptools adds.
        headers = self._root / "usr/include" / python_name(self._root)
        tools = {
            "CC": shlex.join(["clang", *self._target, f"-I{headers}"]),
            "CFLAGS": "-w",  # setup.py silences warnings by gcc's names for them.
            "LDSHARED": shlex.join(["clang", *self.flags, "-shared", f"-L{self._libraries}"]),
        }
        folders = f"--build-lib={cache / 'lib'}", f"--build-temp={cache / 'objects'}"
        command = [sys.executable, "setup.py", "--quiet", "build_ext", *folders]
        subprocess.run(command, cwd=_PROJECT, env=os.environ | tools, check=True)
