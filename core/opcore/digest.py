"""SHA-256 without OpenSSL, whose 4 MB would be a tenth of the daemon's memory."""

import importlib
from collections.abc import Iterable


def sha256_hex(pieces: Iterable[bytes]) -> str:
    digest = _sha256()
    for piece in pieces:
        digest.update(piece)
    return str(digest.hexdigest())


# CPython's own implementation, under its name since 3.12 and before. Some builds leave it out.
for _module in ("_sha2", "_sha256", "hashlib"):
    try:
        _sha256 = importlib.import_module(_module).sha256
        break
    except ImportError:
        continue
