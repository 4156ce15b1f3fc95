from typing import NamedTuple

class CodeReference(NamedTuple):
    """The image of a Python frame until that is named. Its offset is then its instruction."""

    fingerprint: int
