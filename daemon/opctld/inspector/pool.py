"""Starts inspectors, one for each owner of files, and distrusts what they answer."""

import contextlib
import os
import resource
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgpack

from opcollect import perfmap
from opcollect.interpreter.binaries import Interpreter
from opcollect.interpreter.code_objects import CodeObject
from opcollect.unwind.tables import MAX_TABLE_BYTES
from opcore.settings import Settings
from opcore.syscalls import memfd_create, seal
from opctld.inspector import answers, limits
from opctld.inspector.answers import InspectionFailed
from opctld.proxy.pool import PROXIES
from opctld.spawning.spawner import SPAWNER, Process

__all__ = ["Inspection", "InspectionFailed", "Inspectors"]

_MAX_IDLE_INSPECTORS = 3
_PIECE_BYTES = 256 * 1024
# A byte of a line table can make eight.
_MAX_DECODED_RATIO = 9
_MAX_NAMES_BYTES = 64 * 1024


@dataclass
class Inspection:
    """What an inspector found in a file.

    The last three give content in pieces, until the inspection is closed. That of `symbols` and
    `binary` is compressed.
    """

    build: str
    problem: str | None
    interpreter: Interpreter | None
    symbols: Callable[[], Iterator[bytes]] | None
    binary: Callable[[], Iterator[bytes]] | None
    unwind_table: Callable[[], Iterator[bytes]] | None


class _Inspector:
    def __init__(self) -> None:
        self.connection, self.process = SPAWNER.spawn("opctld.inspector.worker")
        self.connection.settimeout(limits.MAX_SECONDS)

    def receive(self) -> dict[str, Any]:
        try:
            reply = msgpack.unpackb(self.connection.recv(limits.MAX_MESSAGE_BYTES))
        except TimeoutError as error:
            raise InspectionFailed(
                "the inspector ran out of time", is_fault_of_file=True
            ) from error
        except (OSError, ValueError, msgpack.UnpackException):
            reply = None
        if not isinstance(reply, dict):
            raise InspectionFailed("the inspector ended without an answer")
        return reply


class Inspectors:
    """An inspector for each owner, so that a hostile file corrupts only its owner's names."""

    def __init__(self) -> None:
        SPAWNER.prepare()
        self._lock = threading.Lock()
        self._idle: dict[int, _Inspector] = {}
        self._spare: _Inspector | None = None
        # Not waited for, since one that is stuck on a dead mount cannot even be killed.
        self._dying: list[Process] = []
        self._unreaped: tuple[Process, ...] = ()
        self._starting_since: list[float] = []
        self._start_seconds = time.process_time()  # The daemon's own start is the first estimate.

    @contextlib.contextmanager
    def inspect(self, uid: int, descriptor: int, settings: Settings) -> Iterator[Inspection]:
        request = {"task": "identify", "keep": settings.keep, "limit": settings.keep_limit}
        request["unwind"] = settings.callgraph != "none"
        with self._ask(uid, request, descriptor) as (reply, outputs):
            build, problem = answers.build_in(reply), reply.get("problem")
            symbols, binary = (_sealed(output, settings.keep_limit) for output in outputs[:2])
            table = _sealed(outputs[2], MAX_TABLE_BYTES)
            told, interpreter = ascii(problem) if problem else None, answers.interpreter_in(reply)
            yield Inspection(build, told, interpreter, symbols, binary, table)

    def build_of(self, uid: int, descriptor: int) -> str:
        with self._ask(uid, {"task": "build"}, descriptor) as (reply, _):
            return answers.build_in(reply)

    def interpreter_in(self, uid: int, descriptor: int) -> Interpreter | None:
        with self._ask(uid, {"task": "interpreter"}, descriptor) as (reply, _):
            return answers.interpreter_in(reply)

    def decode_code(self, uid: int, definitions: list[bytes]) -> list[CodeObject | None]:
        given = msgpack.packb(definitions)
        with (
            open(os.devnull, "rb") as nothing,
            self._ask(uid, {"task": "code"}, nothing.fileno(), given) as (_, outputs),
        ):
            content = _content(outputs[1], _MAX_DECODED_RATIO * len(given))
            return answers.code_objects_in(content, len(definitions))

    def read_source(
        self, uid: int, descriptor: int, *, with_names: bool
    ) -> tuple[str, dict[int, str]] | None:
        request = {"task": "source", "with_names": with_names}
        with self._ask(uid, request, descriptor) as (_, outputs):
            return answers.source_in(_content(outputs[1], _MAX_NAMES_BYTES))

    @contextlib.contextmanager
    def starting_spare(self) -> Iterator[None]:
        """Start an inspector while the block runs. The first owner to need one gets it."""
        try:
            inspector = self._spawn()
        except OSError:
            inspector = None
        yield
        with contextlib.suppress(InspectionFailed):
            self._spare = inspector and self._once_ready(inspector)

    def look_up(
        self, uid: int, task: str, descriptor: int, addresses: list[int], **arguments: object
    ) -> tuple[dict[int, bytes], int]:
        """Have an inspector run one of its LOOK_UPS on an open perf map or jitdump."""
        request = {"task": task}
        given = msgpack.packb([addresses, arguments])
        with self._ask(uid, request, descriptor, given) as (reply, outputs):
            content = _content(outputs[1], len(addresses) * (perfmap.MAX_NAME_BYTES + 3))
            try:
                names = msgpack.unpackb(content)
                pairs = zip(addresses, names, strict=True)
                found = {address: os.fsencode(name) for address, name in pairs if name is not None}
                return found, int(reply["reached"])
            except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
                raise answers.malformed() from error

    @contextlib.contextmanager
    def _ask(
        self, uid: int, request: dict[str, Any], descriptor: int, given: bytes = b""
    ) -> Iterator[tuple[dict[str, Any], list[int]]]:
        """Yield the reply, and three memory files for long content. The first holds `given`."""
        # An inspector may exit for idleness just as it is asked, so a second gets a try.
        for is_last_try in (False, True):
            with contextlib.ExitStack() as cleanup:
                files = []
                for _ in range(3):
                    files.append(memfd_create("kept"))
                    cleanup.callback(os.close, files[-1])
                os.pwrite(files[0], given, 0)
                inspector = self._take(uid)
                try:
                    with contextlib.suppress(ConnectionError):
                        message = msgpack.packb(request)
                        socket.send_fds(inspector.connection, [message], [descriptor, *files])
                    reply = inspector.receive()
                except InspectionFailed as error:
                    self._dismiss(inspector)
                    error.is_fault_of_file |= is_last_try
                    if error.is_fault_of_file:
                        raise
                    continue
                self._put_back(uid, inspector)
                yield reply, files
                return

    def start_seconds(self) -> float:
        """Return how long an inspector takes to start, which tells how busy the machine is."""
        now = time.monotonic()
        return max([self._start_seconds, *(now - began for began in self._starting_since.copy())])

    def cpu_seconds(self) -> float:
        """Return the CPU time of all inspectors and proxies. It takes no lock and reads no file."""
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = ended.ru_utime + ended.ru_stime + PROXIES.cpu_seconds()
        for process in self._unreaped:
            if process.returncode is None:
                with contextlib.suppress(OSError):
                    seconds += time.clock_gettime(_cpu_clock_of(process.pid))
        return seconds

    def reap(self) -> None:
        with self._lock:
            ended = [uid for uid, idle in self._idle.items() if idle.process.poll() is not None]
            for uid in ended:
                self._idle.pop(uid).connection.close()
            self._dying = [process for process in self._dying if process.poll() is None]

    def close(self) -> None:
        while self._idle:
            self._dismiss(self._idle.popitem()[1])

    def _take(self, uid: int) -> _Inspector:
        self.reap()
        with self._lock:
            if not (inspector := self._idle.pop(uid, None)):
                inspector, self._spare = self._spare, None
            if inspector:
                return inspector
        self._starting_since.append(began := time.monotonic())
        try:
            inspector = self._once_ready(self._spawn())
        finally:
            self._starting_since.remove(began)
        self._start_seconds = time.monotonic() - began
        return inspector

    def _spawn(self) -> _Inspector:
        inspector = _Inspector()
        with self._lock:
            others = (process for process in self._unreaped if process.returncode is None)
            self._unreaped = (*others, inspector.process)
        return inspector

    def _once_ready(self, inspector: _Inspector) -> _Inspector:
        try:
            inspector.receive()
        except InspectionFailed as error:
            self._dismiss(inspector)
            problem = "in time" if error.is_fault_of_file else "or drop privileges"
            raise InspectionFailed(f"the inspector could not start {problem}") from error
        return inspector

    def _put_back(self, uid: int, inspector: _Inspector) -> None:
        with self._lock:
            surplus = self._idle.pop(uid, None)
            self._idle[uid] = inspector
            if len(self._idle) > _MAX_IDLE_INSPECTORS:
                surplus = self._idle.pop(next(iter(self._idle)))
        if surplus:
            self._dismiss(surplus)

    def _dismiss(self, inspector: _Inspector) -> None:
        inspector.connection.close()
        with contextlib.suppress(PermissionError):
            inspector.process.kill()
        with self._lock:
            self._dying.append(inspector.process)


def _cpu_clock_of(pid: int) -> int:
    """Return what clock_getcpuclockid(3) gives, which Python lacks."""
    return ~pid << 3 | 2


def _sealed(descriptor: int, limit: int) -> Callable[[], Iterator[bytes]] | None:
    """Seal an output, so that what is hashed is what is stored. Return its reader, or None."""
    seal(descriptor)
    size = os.fstat(descriptor).st_size
    if size > limit + limit // 100 + 1024:  # Compression can add a little.
        raise InspectionFailed("the inspector wrote too much", is_fault_of_file=True)

    def pieces() -> Iterator[bytes]:
        for position in range(0, size, _PIECE_BYTES):
            yield os.pread(descriptor, _PIECE_BYTES, position)

    return pieces if size else None


def _content(descriptor: int, limit: int) -> bytes:
    pieces = _sealed(descriptor, limit)
    return b"".join(pieces() if pieces else ())
