"""The inspector process. Its standard input is a socket on which the daemon sends descriptors."""

import contextlib
import os
import resource
import socket
from collections.abc import Callable
from typing import BinaryIO

import msgpack

from opcollect import jitdump, perfmap
from opcollect.drain.latency import set_low_latency
from opcollect.interpreter import code_objects, sources
from opcollect.interpreter.binaries import Interpreter, find_interpreter
from opcollect.perf import syscalls
from opcollect.unwind.builder import build_table
from opcore.elf.file import DamagedElf, ElfFile, build_of
from opctld.inspector.keeping import keep
from opctld.inspector.limits import IDLE_SECONDS, MAX_MEMORY_BYTES, MAX_MESSAGE_BYTES, OVERFLOW_ID

# Each takes a file and sorted addresses, and returns their names and how far the file reached.
LOOK_UPS: dict[str, Callable[..., tuple[dict[int, bytes], int]]] = {
    "perf_map": perfmap.look_up,
    "perf_map_at_fork": perfmap.look_up_at_fork,
    "jitdump": jitdump.look_up,
    "jitdump_at_fork": jitdump.look_up_at_fork,
}


def main() -> None:
    # Everything is imported by now, because the installation may be private to root.
    connection = socket.socket(fileno=0)
    set_low_latency(False)
    _confine()
    syscalls.keep_heap_small()
    connection.send(msgpack.packb({"ready": True}))
    connection.settimeout(IDLE_SECONDS)
    with contextlib.suppress(TimeoutError, ConnectionError):
        while _serve_one(connection):
            pass


def _confine() -> None:
    """Give up all that a hostile file could misuse, were it to take this process over."""
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 2)  # It was a memory file, which nobody empties.
    if os.geteuid() == 0:
        os.setgroups([])
        os.setresgid(OVERFLOW_ID, OVERFLOW_ID, OVERFLOW_ID)
        os.setresuid(OVERFLOW_ID, OVERFLOW_ID, OVERFLOW_ID)
    # Inspectors share a uid, but may not trace each other.
    syscalls.forbid_new_privileges_and_tracing()
    for limit, value in (
        (resource.RLIMIT_AS, MAX_MEMORY_BYTES),
        (resource.RLIMIT_FSIZE, MAX_MEMORY_BYTES),
        (resource.RLIMIT_NOFILE, 16),
        (resource.RLIMIT_NPROC, 0),
        (resource.RLIMIT_CORE, 0),
    ):
        with contextlib.suppress(ValueError):  # It is lower already.
            resource.setrlimit(limit, (value, value))


def _interpreter_in(file: BinaryIO, *, is_hurried: bool = False) -> Interpreter | None:
    try:
        return find_interpreter(ElfFile(file), is_hurried=is_hurried)
    except DamagedElf:
        return None


def _serve_one(connection: socket.socket) -> bool:
    message, descriptors, _, _ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, 4)
    if not message:
        return False
    request = msgpack.unpackb(message)
    with (
        open(descriptors[0], "rb") as file,
        open(descriptors[1], "r+b") as first,
        open(descriptors[2], "r+b") as second,
        open(descriptors[3], "r+b") as third,
    ):
        file.seek(0)  # An inspector before this one may have read it.
        reply: dict[str, object]
        if request["task"] == "identify":
            build = build_of(file)
            problem = keep(file, request["keep"], request["limit"], first, second)
            if request["unwind"]:
                with contextlib.suppress(DamagedElf):  # Its stacks end there, and say so.
                    table = build_table(ElfFile(file))
                    # A job's `ulimit -f` holds for memory files too.
                    if len(table) <= resource.getrlimit(resource.RLIMIT_FSIZE)[0]:
                        third.write(table)
            reply = {"build": build, "problem": problem and ascii(problem)[1:-1][:200]}
            reply["interpreter"] = _interpreter_in(file) if request["unwind"] else None
        elif request["task"] == "interpreter":
            reply = {"interpreter": _interpreter_in(file, is_hurried=True)}
        elif request["task"] == "code":
            decoded = list(map(code_objects.decode, msgpack.unpackb(first.read())))
            second.write(msgpack.packb(decoded, unicode_errors="surrogateescape"))
            reply = {}
        elif request["task"] == "source":
            second.write(msgpack.packb(sources.read_source(file, with_names=request["with_names"])))
            reply = {}
        elif request["task"] == "build":
            reply = {"build": build_of(file)}
        else:
            addresses, arguments = msgpack.unpackb(first.read(), strict_map_key=False)
            names, reached = LOOK_UPS[request["task"]](file, addresses, **arguments)
            second.write(msgpack.packb([names.get(address) for address in addresses]))
            reply = {"reached": reached}
    connection.send(msgpack.packb(reply))
    return True


if __name__ == "__main__":
    main()
