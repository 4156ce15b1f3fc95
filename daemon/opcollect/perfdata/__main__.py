"""Answers the one request of `opctl import`, from standard input to standard output."""

import gc
import os
import resource
import sys

import msgpack

from opcollect.perfdata.conversion import Request, convert
from opcollect.perfdata.limits import cap_memory
from opcore.errors import OpctlError


def main() -> None:
    gc.set_threshold(100_000)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    fields = msgpack.unpackb(sys.stdin.buffer.read(), unicode_errors="surrogateescape")
    request = Request(**fields)
    if request.has_limits:
        cap_memory(request.path)
    try:
        reply = convert(request)
    except OpctlError as error:
        reply = {"error": [error.code, error.message, error.hint]}
    sys.stdout.buffer.write(msgpack.packb(reply, unicode_errors="surrogateescape"))
    sys.stdout.flush()
    os._exit(0)  # Every file is closed, and freeing the rest would only take time.


if __name__ == "__main__":
    main()
