"""Decides whether a file is the build that ran. Its name and place count for nothing."""

import os
from typing import NamedTuple

from opanalysis.symbols.files.candidate import Candidate, Unusable
from opanalysis.symbols.files.places import is_build_id
from opcore.model.images import Image
from opcore.symboltable import SymbolTable


class Identity(NamedTuple):
    """The build ID or hash, and the debuglink, which can prove that a file belongs to a build."""

    build: str | None
    debuglink: str | None = None
    debuglink_crc: int | None = None

    @classmethod
    def of(cls, image: Image, table: SymbolTable | None) -> "Identity":
        facts = {} if table is None else table.facts
        name, crc = facts.get("debuglink"), facts.get("debuglink_crc")
        if isinstance(name, bytes) and isinstance(crc, int):
            return cls(image.build, os.fsdecode(name), crc)
        return cls(image.build)

    def proof(self, file: Candidate) -> str:
        """Return how the file is known to be this build. Raises Unusable if it is not."""
        if self.build is None:
            raise Unusable("the build that ran is not known")
        if file.build_id == self.build:
            return "its build ID matches"
        if file.build_id:
            raise Unusable(f"it is build {file.build_id}, not the build that ran, {self.build}")
        if self.debuglink_crc is not None and file.crc == self.debuglink_crc:
            return "its CRC is the one in the binary's debuglink"
        if is_build_id(self.build):
            raise Unusable(f"it has no build ID, and the build that ran is {self.build}")
        if file.build == self.build:
            return "its content is that of the file that ran"
        if self.debuglink_crc is None:
            raise Unusable(
                "it is not the build that ran, and without a build ID or a debuglink nothing "
                "can prove it to be that build's debug file"
            )
        raise Unusable(
            f"its CRC is {file.crc:08x}, and the debuglink of the build that ran has "
            f"{self.debuglink_crc:08x}"
        )
