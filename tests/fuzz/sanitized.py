"""A copy of the packages whose extensions have AddressSanitizer and libFuzzer's coverage."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from tests.fuzz.catalog import HERE

PROJECT = HERE.parent.parent
FOLDER = PROJECT / "build" / "fuzz"
LIBRARY = FOLDER / "lib"

_COMPILER = {
    "CC": "clang",
    "LDSHARED": "clang -shared",
    "CFLAGS": "-fsanitize=address,fuzzer-no-link -fno-omit-frame-pointer -fwrapv -w",
}
_BUILD_PLANTED = """
import sys, setuptools, Cython.Build
source = setuptools.Extension("overread", [sys.argv.pop(1)], extra_compile_args=["-O0", "-g1"])
setuptools.setup(ext_modules=Cython.Build.cythonize(source, build_dir=".", language_level=3))
"""


def build():
    """With the project's own setup.py, so that a new extension needs no mention here."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    places = [f"--build-lib={LIBRARY}", f"--build-temp={FOLDER / 'objects'}"]
    for folder, arguments in (
        (PROJECT, ["setup.py", "-q", "build"]),
        (FOLDER, ["-c", _BUILD_PLANTED, HERE / "overread.pyx", "-q", "build_ext"]),
    ):
        command = [sys.executable, *arguments, *places]
        subprocess.run(command, cwd=folder, env=os.environ | _COMPILER, check=True)


def environment():
    atheris = importlib.util.find_spec("atheris")
    if atheris is None:
        sys.exit("atheris is missing: run this through `make fuzz`, which installs it")
    return os.environ | {
        "PYTHONPATH": f"{LIBRARY}:{PROJECT}",
        "LD_PRELOAD": str(Path(atheris.origin).parent.parent / "asan_with_fuzzer.so"),
        # Python's own allocator would hide the end of a small `bytes` from the sanitizer.
        "PYTHONMALLOC": "malloc",
        # The interpreter never frees much of what it holds at exit.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=64",
    }
