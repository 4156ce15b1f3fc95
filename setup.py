"""Builds the abi3 extensions and the commands' launchers. All metadata is in pyproject.toml."""

import os
import shlex
import subprocess
import sysconfig
import tomllib
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Command, Extension, setup

ROOTS = ["core", "daemon"]
HEADERS = [str(header) for root in ROOTS for header in sorted(Path(root).rglob("*.h"))]
LAUNCHER = "client/launcher.c"
INTERPRETER_FILE = ".opctl-python"
PROGRAMS = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["opctl"]["programs"]


class BuildLaunchers(Command):
    """Compiles the launchers. It replaces build_scripts, whose folder is installed as bin/."""

    def initialize_options(self) -> None:
        self.build_dir = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self) -> list[str]:
        return [LAUNCHER]

    def run(self) -> None:
        folder = Path(self.build_dir)
        folder.mkdir(parents=True, exist_ok=True)
        # Whoever installs a wheel replaces this first line with the interpreter's path.
        (folder / INTERPRETER_FILE).write_text(
            "#!python\n# opctl's commands read the line above.\n"
        )
        compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
        for program, module in PROGRAMS.items():
            texts = {"PROGRAM": program, "MODULE": module, "INTERPRETER_FILE": INTERPRETER_FILE}
            flags = [
                "-O2",
                "-D_GNU_SOURCE",
                *(f'-D{name}="{text}"' for name, text in texts.items()),
            ]
            subprocess.run([*compiler, *flags, LAUNCHER, "-o", folder / program], check=True)


extensions = [
    Extension(
        ".".join(source.relative_to(root).with_suffix("").parts),
        [str(source)],
        include_dirs=ROOTS,
        depends=HEADERS,
        define_macros=[("Py_LIMITED_API", "0x030B0000"), ("_GNU_SOURCE", "1")],
        extra_compile_args=[
            *("-O2", "-g1", "-Wno-sign-compare", "-Wno-discarded-qualifiers"),
            # Cython's posix.time counts on Python.h for this, which from 3.13 leaves it out.
            *("-include", "time.h"),
        ],
        py_limited_api=True,
    )
    for root in ROOTS
    for source in sorted(Path(root).rglob("*.pyx"))
]

setup(
    scripts=[LAUNCHER],
    cmdclass={"build_scripts": BuildLaunchers},
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        include_path=ROOTS,
        cache=os.environ.get("CYTHON_CACHE_DIR", False),
        compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
    ),
    options={
        "bdist_wheel": {"py_limited_api": "cp311"},
        "build_ext": {"parallel": os.cpu_count()},
    },
)
