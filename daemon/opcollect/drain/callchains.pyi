from typing import NamedTuple

class CodeReference(NamedTuple):
    """Stands for the image of a Python frame, whose offset is its instruction, until it is named."""

    fingerprint: int
