"""Checks a request and its sender, and turns it into a job for the control thread."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from opcollect.perf.cgroups import path_of
from opcore import patterns
from opcore.errors import AccessDenied, OpctlError, ProtocolError, UsageError
from opcore.jobs import check_id
from opcore.locations import ADMIN_GROUP
from opcore.store.layout import check_session_name
from opcore.units import SECOND_NS
from opctld.control.pauses import Pauses
from opctld.control.profiler import Profiler
from opctld.counting.live_counter import Query
from opctld.flush.backlog import SeriesKey
from opctld.logs import fields
from opctld.server.redaction import redacted

log = logging.getLogger(__name__)

Result = dict[str, Any]
_Value = TypeVar("_Value")

# Each command's arguments, and whether anyone may give it.
_COMMANDS = {
    "status": ((), True),
    "counters": (("image", "pid", "cgroup", "job"), True),
    "recent": (("image", "after"), True),
    "dump": (("image",), True),
    "pause": (("job", "linger_ns"), True),
    "resume": (("job",), True),
    "start": (("options", "config", "idle"), False),
    "stop": ((), False),
    "reload": ((), False),
    "reset": ((), False),
    "save": (("name",), False),
    "remove": (("name",), False),
    "shutdown": ((), False),
    "descendants": ((), False),  # For `record`, of its private daemon.
}
_MAX_ITEMS = 1024
_MAX_PATH = 4096
_MAX_LINGER_NS = 86400 * SECOND_NS
_KINDS: dict[type, str] = {dict: "map", list: "list", int: "number", str: "path", bool: "boolean"}
_SEE_DOCS = "see docs/protocol.md; after an upgrade, restart the daemon"


@dataclass(frozen=True)
class Peer:
    uid: int
    is_admin: bool
    pid: int = 0
    has_left: Callable[[], bool] = field(default=lambda: False, compare=False)


@dataclass(frozen=True)
class Request:
    """One that `is_instant` touches no disk, and need not queue behind those that do."""

    run: Callable[[], Result]
    is_instant: bool = False
    ends_daemon: bool = False
    syncs: bool = False  # It counts against an ordinary user's rate of dumps.


def job_for(request: dict[str, Any], peer: Peer, profiler: Profiler, socket: str | None) -> Request:
    job = _job_for(request, peer, profiler, socket)
    if peer.is_admin:
        return job
    return replace(job, run=partial(redacted, job.run, f"carry out `{request['command']}`"))


def _job_for(
    request: dict[str, Any], peer: Peer, profiler: Profiler, socket: str | None
) -> Request:
    command = request.get("command")
    if not isinstance(command, str) or command not in _COMMANDS:
        raise ProtocolError(f"unknown command {str(command)[:80]!r}", _SEE_DOCS)
    arguments, is_open_to_all = _COMMANDS[command]
    if not (is_open_to_all or peer.is_admin):
        raise AccessDenied(
            f"only root and the group {ADMIN_GROUP} may {command} the profiler",
            hint=f"use sudo, or ask to be added to the group {ADMIN_GROUP}",
        )
    if command == "pause":
        _require_leave_to_pause(peer, profiler)
    if unknown := request.keys() - {"version", "command", *arguments}:
        raise ProtocolError(f"{command} takes no {min(unknown)[:80]!r}", _SEE_DOCS)

    log.debug(
        "uid %d asks for %s",
        peer.uid,
        command,
        extra=fields("command", command=command, uid=peer.uid),
    )

    def status() -> Result:
        pauses = [p.describe() for p in profiler.pauses.held if peer.is_admin or p.uid == peer.uid]
        owner = None if peer.is_admin else peer.uid
        return profiler.status(owner=owner) | {"pauses": pauses, "socket": socket}

    def confirm() -> None:
        """A client that gave up has reported a failure, so a late `reset` would surprise."""
        if command != "resume" and peer.has_left():
            log.warning("%s is not carried out: uid %d has stopped waiting", command, peer.uid)
            raise OpctlError(f"{command} was called off")

    def then_status(action: Callable[[], object]) -> Callable[[], Result]:
        def run() -> Result:
            confirm()
            action()
            return status()

        return run

    match command:
        case "status":
            return Request(status, is_instant=True)
        case "counters":
            pids, cgroups = _list(request, "pid", int), _list(request, "cgroup", str)
            jobs = _list(request, "job", str)
            query = Query(
                _list(request, "image", str),
                None if pids is None else set(pids),
                None if cgroups is None else list(map(path_of, cgroups)),
                None if peer.is_admin else peer.uid,
                None if jobs is None else set(jobs),
            )
            return Request(lambda: profiler.counters(query), is_instant=True)
        case "recent":
            after = _argument(request, "after", int)
            is_wanted = _selection(_list(request, "image", str), peer)
            return Request(lambda: profiler.recent(after, is_wanted))
        case "dump":
            is_wanted = _selection(_list(request, "image", str), peer)
            return Request(lambda: {"written": profiler.dump(is_wanted)}, syncs=True)
        case "pause" | "resume":
            change = _change_of_pauses(request, peer, profiler)
            return Request(then_status(lambda: profiler.change_pauses(change)), syncs=True)
        case "start":
            options, config = (_argument(request, name, dict) for name in ("options", "config"))
            idle = bool(_argument(request, "idle", bool))
            return Request(then_status(lambda: profiler.start(options or {}, config, idle=idle)))
        case "stop":
            return Request(then_status(profiler.stop))
        case "descendants":
            return Request(lambda: {"are_running": profiler.has_descendants()})
        case "reload":

            def reload() -> Result:
                confirm()
                return {"overridden": profiler.reload()}

            return Request(reload)
        case "reset":
            return Request(then_status(lambda: profiler.sessions.reset(confirm)))
        case "remove":
            name = check_session_name(request.get("name"))
            return Request(then_status(lambda: profiler.sessions.remove(name, confirm)))
        case "save":
            name = check_session_name(request.get("name"))
            return Request(then_status(lambda: profiler.sessions.save(name, confirm)))
        case _:
            return Request(
                then_status(lambda: profiler.shut_down(forget_options=True)), ends_daemon=True
            )


def _require_leave_to_pause(peer: Peer, profiler: Profiler) -> None:
    if not (peer.is_admin or profiler.settings.allow_pause == "anyone"):
        raise AccessDenied(
            f"only root and the group {ADMIN_GROUP} may pause the profiler here",
            hint='submit a job with --comment=hwcounters, or ask for allow_pause = "anyone"',
        )


def _change_of_pauses(
    request: dict[str, Any], peer: Peer, profiler: Profiler
) -> Callable[[Pauses], None]:
    is_end, linger_ns = request["command"] == "resume", _argument(request, "linger_ns", int) or 0
    if not 0 <= linger_ns <= _MAX_LINGER_NS:
        raise UsageError("a pause cannot linger for that long", hint="give up to 1d")
    if request.get("job") is not None:
        job, linger = check_id(request["job"]), linger_ns / SECOND_NS
        if not peer.is_admin:
            raise AccessDenied(
                f"only root and the group {ADMIN_GROUP} may {request['command']} for a job",
                hint="with Slurm's hooks, ask for the counters with: sbatch --comment=hwcounters",
            )
        if is_end:
            return lambda pauses: pauses.end_job(job)
        return lambda pauses: pauses.add_job(peer.uid, job, linger, profiler.settings.job_pattern)

    def add(pauses: Pauses) -> None:
        _require_leave_to_pause(peer, profiler)  # A connection may repeat it after a reload.
        pauses.add_process(peer.uid, peer.pid, is_admin=peer.is_admin)

    return (lambda pauses: pauses.end_process(peer.uid, peer.pid)) if is_end else add


def _argument(request: dict[str, Any], name: str, kind: type[_Value]) -> _Value | None:
    value = request.get(name)
    if value is None or isinstance(value, kind):
        return value
    raise ProtocolError(f"{name} must be a {_KINDS[kind]}", _SEE_DOCS)


def _list(request: dict[str, Any], name: str, kind: type[_Value]) -> list[_Value] | None:
    items = _argument(request, name, list)
    if items and (len(items) > _MAX_ITEMS or not all(isinstance(item, kind) for item in items)):
        raise ProtocolError(f"{name} must list at most {_MAX_ITEMS} {_KINDS[kind]}s", _SEE_DOCS)
    if any(
        isinstance(item, str) and (len(item) > _MAX_PATH or "\0" in item) for item in items or ()
    ):
        raise ProtocolError(f"a path in {name} is too long, or holds a NUL", _SEE_DOCS)
    return items


def _selection(spellings: list[str] | None, peer: Peer) -> Callable[[SeriesKey], bool] | None:
    """The client has resolved the symlinks, so that root looks at no path that a user names."""
    if spellings is None and peer.is_admin:
        return None

    def is_wanted(address: SeriesKey) -> bool:
        return (peer.is_admin or address.owner == peer.uid) and (
            spellings is None
            or patterns.matches(address.key.app, spellings)
            or patterns.matches(address.image.path, spellings)
        )

    return is_wanted
