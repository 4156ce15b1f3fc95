"""Tells Fortran by the names of its files and its external procedures."""

import re

MAIN_PROGRAM = "MAIN__"
# Compilers put an external procedure's name in lower case, and append an underscore.
EXTERNAL_NAME = re.compile(r"[a-z]\w*[a-z0-9]_")
_SUFFIXES = (".f", ".for", ".ftn", ".fpp", ".f77", ".f90", ".f95", ".f03", ".f08", ".f18", ".cuf")


def is_fortran_source(file: str) -> bool:
    return file.lower().endswith(_SUFFIXES)
