"""The commands by which a user reads their part of a store that holds another's too.

Whatever is asked, no reply may name the other's things, and no descriptor may be of their files.
"""

import atexit
import contextlib
import functools
import os
import tempfile
from pathlib import Path

import zstandard

from opcore import protocol
from opcore.errors import OpctlError
from opcore.store import blocks, journal, kept, layout, owned, samplefile
from opctld.server.descriptor_passing import DescriptorServer
from tests.support.stores import counts, writing

QUICK_ROUNDS = 4000
_ASKER, _OTHER = 1000, 1001
# Real handles are random, so this stands for that of the current session.
_HANDLE = "handle"


@functools.cache
def _store():
    """Return the server, the handle, each owner's image, and the inodes that the asker may have."""
    cleanup = contextlib.ExitStack()
    atexit.register(cleanup.close)
    top = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    store = cleanup.enter_context(writing(top))
    own = store.image("/own", [(0, 9, "own")])
    secret = store.image("/secret", [(0, 9, "secret")], "b2" * 20)
    store.begin(filters={"image": ["/secret"]})
    store.flush(counts(secret, {1: 5}, owner=_OTHER))
    owned.save_current(store.root, "secret")
    store.writer.forget_session()
    store.flush(counts(own, {1: 2}, owner=_ASKER) | counts(secret, {1: 5}, owner=_OTHER))
    server = DescriptorServer(store.root)
    handle = server.parse({"command": "session", "name": "current"}, _ASKER).run()["handle"]
    folder = top / layout.SAMPLES / layout.CURRENT / layout.owner_folder(_ASKER)
    allowed = folder / samplefile.file_name(own), top / layout.IMAGES / (own.symbols + kept.SUFFIX)
    return server, handle, (own, secret), {path.stat().st_ino for path in allowed}


def seeds():
    _, _, images, _ = _store()
    requests = [
        {"command": "sessions"},
        {"command": "session", "name": "current"},
        {"command": "session", "name": "secret"},
        {"command": "journal", "handle": _HANDLE},
        {"command": "files", "handle": _HANDLE, "after": ""},
    ]
    own_file, position = samplefile.file_name(images[0]), len(blocks.preamble(samplefile.MAGIC))
    for image in images:
        file = samplefile.file_name(image)
        place = {"handle": _HANDLE, "position": position, "digest": image.symbols}
        requests += [
            {"command": "open", "handle": _HANDLE, "files": [own_file, file]},
            {"command": "open", "handle": _HANDLE, "files": [f"../{_OTHER}/{file}"]},
            {"command": "symbols", "file": file, **place},
            {"command": "symbols", "file": own_file, **place},
        ]
    for request in requests:
        yield protocol.encode(request)[protocol.PREFIX.size :]


def check(data):
    server, handle, _, allowed = _store()
    try:
        request = protocol.decode(data)
        if request.get("handle") == _HANDLE:
            request["handle"] = handle
        read = server.parse(request, _ASKER)
        result = read.run() if read else {}
    except OpctlError as error:
        if "by a fault in opctl" in error.message:  # Any other exception, as a user is told of it
            raise
        return
    for descriptor in result.pop("descriptors", ()):
        with open(descriptor, "rb") as file:
            assert os.fstat(file.fileno()).st_ino in allowed
    assert b"secret" not in protocol.encode({"result": result})
    if "journal" in result:
        view = zstandard.decompress(result["journal"])
        found = blocks.scan(view, journal.MAGIC, "journal").blocks
        assert "secret" not in str([block.content() for block in found])
