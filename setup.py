"""Builds every .pyx file as an abi3 extension. All other metadata is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

ROOTS = ["core", "daemon"]

extensions = [
    Extension(
        ".".join(source.relative_to(root).with_suffix("").parts),
        [str(source)],
        define_macros=[("Py_LIMITED_API", "0x030B0000"), ("_GNU_SOURCE", "1")],
        extra_compile_args=["-O2", "-g1", "-Wno-sign-compare", "-Wno-discarded-qualifiers"],
        py_limited_api=True,
    )
    for root in ROOTS
    for source in sorted(Path(root).rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        include_path=ROOTS,
        compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
    ),
    options={
        "bdist_wheel": {"py_limited_api": "cp311"},
        "build_ext": {"parallel": os.cpu_count()},
    },
)
