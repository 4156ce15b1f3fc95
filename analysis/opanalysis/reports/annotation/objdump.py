"""Disassembly by binutils, for those who want its options or a machine that capstone lacks."""

import os
import re
import subprocess
from collections.abc import Sequence

from opcore.errors import OpctlError
from opcore.symboltable import Symbol

_INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\t(.*)$", re.MULTILINE)


def instructions_from_objdump(
    binary: str, symbol: Symbol, parameters: Sequence[str]
) -> list[tuple[int, str]]:
    """Return the ELF address and the text of each instruction."""
    bounds = f"--start-address={symbol.start:#x}", f"--stop-address={symbol.end:#x}"
    command = ["objdump", "-d", "--no-show-raw-insn", *bounds, *parameters, os.path.abspath(binary)]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise OpctlError(
            "objdump is not installed", hint="install binutils, or leave out --objdump-params"
        ) from None
    if result.returncode:
        cause = result.stderr.strip().partition("\n")[0]
        raise OpctlError(f"objdump failed: {cause}", hint="check --objdump-params")
    return [(int(address, 16), text) for address, text in _INSTRUCTION.findall(result.stdout)]
