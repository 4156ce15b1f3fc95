"""Checks the control commands and their senders, and turns each into a request to run."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from opcollect.perf.cgroups import path_of
from opcore import patterns
from opcore.errors import AccessDenied, OpctlError, UsageError
from opcore.jobs import check_id
from opcore.locations import ADMIN_GROUP
from opcore.model.series import SeriesKey
from opcore.protocol import admins_only
from opcore.store.layout import check_session_name
from opcore.units import SECOND_NS
from opctld.control.pauses import Pauses
from opctld.control.profiler import Profiler
from opctld.control.queries import Queries
from opctld.counting.live_counter import Query
from opctld.logs import fields
from opctld.server.redaction import redacted
from opctld.server.request import Message, Peer, Request, Result, malformed, refuse_other_arguments

log = logging.getLogger(__name__)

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
    "verdict": (("job", "verdict"), False),
    "rename": (("job", "name"), False),
    # For `record`, of its private daemon.
    "descendants": ((), False),
    "command_starts": (("words",), False),
    "command_ended": (("elapsed_ns", "exit_status", "totals"), False),
}
_MAX_ITEMS = 1024
_MAX_PATH = 4096
_MAX_LINGER_NS = 86400 * SECOND_NS
_KINDS: dict[type, str] = {dict: "map", list: "list", int: "number", str: "path", bool: "boolean"}


class Commands:
    """Turns messages into requests. `socket_path` is what `status` gives as the socket."""

    def __init__(self, profiler: Profiler, queries: Queries, socket_path: str | None) -> None:
        self._profiler, self._queries, self._socket_path = profiler, queries, socket_path

    def parse(self, message: Message, peer: Peer) -> Request:
        """Check a message, and that the peer may send it. Nothing is carried out yet."""
        command = message.get("command")
        if not isinstance(command, str) or command not in _COMMANDS:
            raise malformed(f"unknown command {str(command)[:80]!r}")
        arguments, is_open_to_all = _COMMANDS[command]
        if not (is_open_to_all or peer.is_admin):
            raise admins_only(command)
        if command == "pause":
            _require_right_to_pause(peer, self._profiler)
        refuse_other_arguments(message, arguments)
        extra = fields("command", command=command, uid=peer.uid)
        log.debug("uid %d asks for %s", peer.uid, command, extra=extra)
        request = self._request_for(command, message, peer)
        if peer.is_admin:
            return request
        return replace(request, run=partial(redacted, request.run, f"carry out `{command}`"))

    def termination(self) -> Request:
        """Return the request for SIGTERM, which is a shutdown that leaves the saved options."""

        def run() -> Result:
            self._profiler.shut_down(forget_options=False)
            return {}

        return Request(run, ends_daemon=True)

    def _request_for(self, command: str, message: Message, peer: Peer) -> Request:
        profiler, queries, storage = self._profiler, self._queries, self._profiler.storage
        owner = None if peer.is_admin else peer.uid

        def status() -> Result:
            return queries.status(owner=owner) | {"socket": self._socket_path}

        def confirm() -> None:
            """Raise if the client has given up, and so has told its user that nothing happened."""
            if command != "resume" and peer.has_hung_up():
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
                query = _counters_query(message, owner, profiler)
                return Request(lambda: queries.counters(query), is_instant=True)
            case "recent":
                after = _argument(message, "after", int)
                is_wanted = _selection(_list(message, "image", str), peer)
                return Request(lambda: queries.recent(after, is_wanted))
            case "dump":
                is_wanted = _selection(_list(message, "image", str), peer)
                return Request(lambda: {"written": storage.dump(is_wanted, owner)}, syncs=True)
            case "pause" | "resume":
                change = _change_of_pauses(message, peer, profiler)
                return Request(then_status(lambda: profiler.change_pauses(change)), syncs=True)
            case "start":
                options = _argument(message, "options", dict) or {}
                config = _argument(message, "config", dict)
                idle = bool(_argument(message, "idle", bool))
                return Request(then_status(lambda: profiler.start(options, config, idle=idle)))
            case "stop":
                return Request(then_status(profiler.stop))
            case "descendants":
                return Request(lambda: {"are_running": queries.has_descendants()})
            case "command_starts" | "command_ended":
                return Request(_without_result(_note_of_command(message, profiler)))
            case "verdict":
                job, verdict = check_id(message.get("job")), message.get("verdict")
                if not (isinstance(verdict, str) and verdict.isascii()):
                    raise malformed("verdict must be ASCII text")
                return Request(_without_result(partial(storage.add_verdict, job, verdict)))
            case "rename":
                job, given = check_id(message.get("job")), message.get("name")
                rename = partial(storage.rename_job, job, check_id(given) if given else None)
                return Request(_without_result(rename))
            case "reload":

                def reload() -> Result:
                    confirm()
                    return {"overridden": profiler.reload()}

                return Request(reload)
            case "reset":
                return Request(then_status(lambda: storage.reset(confirm)))
            case "remove":
                name = check_session_name(message.get("name"))
                return Request(then_status(lambda: storage.remove(name, confirm)))
            case "save":
                name = check_session_name(message.get("name"))
                return Request(then_status(lambda: storage.save(name, confirm)))
            case _:
                shut_down = partial(profiler.shut_down, forget_options=True)
                return Request(then_status(shut_down), ends_daemon=True)


def _without_result(action: Callable[[], None]) -> Callable[[], Result]:
    def run() -> Result:
        action()
        return {}

    return run


def _note_of_command(message: Message, profiler: Profiler) -> Callable[[], None]:
    if not profiler.recording:
        raise malformed("only a recording has a command")
    monitor = profiler.recording.monitor
    if message["command"] == "command_starts":
        return partial(monitor.note_start, _list(message, "words", str) or [])
    return partial(
        monitor.note_end,
        _argument(message, "elapsed_ns", int) or 0,
        _argument(message, "exit_status", int),
        _argument(message, "totals", dict) or {},
    )


def _counters_query(message: Message, owner: int | None, profiler: Profiler) -> Query:
    pids, cgroups = _list(message, "pid", int), _list(message, "cgroup", str)
    jobs = _list(message, "job", str)
    return Query(
        _list(message, "image", str),
        None if pids is None else set(pids),
        None if cgroups is None else list(map(path_of, cgroups)),
        owner,
        None if jobs is None else {profiler.jobs.id_of(job, owner) for job in jobs},
    )


def _require_right_to_pause(peer: Peer, profiler: Profiler) -> None:
    if not (peer.is_admin or profiler.settings.allow_pause == "anyone"):
        raise AccessDenied(
            f"only root and the group {ADMIN_GROUP} may pause the profiler here",
            hint='submit a job with --comment=hwcounters, or ask for allow_pause = "anyone"',
        )


def _change_of_pauses(message: Message, peer: Peer, profiler: Profiler) -> Callable[[Pauses], None]:
    is_end, linger_ns = message["command"] == "resume", _argument(message, "linger_ns", int) or 0
    if not 0 <= linger_ns <= _MAX_LINGER_NS:
        raise UsageError("a pause cannot linger for that long", hint="give up to 1d")
    if message.get("job") is not None:
        job, linger = profiler.jobs.id_of(check_id(message["job"])), linger_ns / SECOND_NS
        if not peer.is_admin:
            raise AccessDenied(
                f"only root and the group {ADMIN_GROUP} may {message['command']} for a job",
                hint="with Slurm's hooks, ask for the counters with: sbatch --comment=hwcounters",
            )
        if is_end:
            return lambda pauses: pauses.end_job(job)
        return lambda pauses: pauses.add_job(peer.uid, job, linger, profiler.settings.job_pattern)

    def add(pauses: Pauses) -> None:
        _require_right_to_pause(peer, profiler)  # A connection may repeat it after a reload.
        pauses.add_process(peer.uid, peer.pid, is_admin=peer.is_admin)

    return (lambda pauses: pauses.end_process(peer.uid, peer.pid)) if is_end else add


def _argument(message: Message, name: str, kind: type[_Value]) -> _Value | None:
    value = message.get(name)
    if value is None or isinstance(value, kind):
        return value
    raise malformed(f"{name} must be a {_KINDS[kind]}")


def _list(message: Message, name: str, kind: type[_Value]) -> list[_Value] | None:
    items = _argument(message, name, list)
    if items and (len(items) > _MAX_ITEMS or not all(isinstance(item, kind) for item in items)):
        raise malformed(f"{name} must list at most {_MAX_ITEMS} {_KINDS[kind]}s")
    if any(
        isinstance(item, str) and (len(item) > _MAX_PATH or "\0" in item) for item in items or ()
    ):
        raise malformed(f"a path in {name} is too long, or holds a NUL")
    return items


def _selection(spellings: list[str] | None, peer: Peer) -> Callable[[SeriesKey], bool] | None:
    """Return the test for the series that a peer asks for and may have, or None for all.

    The client has resolved the symlinks, so that root looks at no path that a user names.
    """
    if spellings is None and peer.is_admin:
        return None

    def is_wanted(series: SeriesKey) -> bool:
        return (peer.is_admin or series.owner == peer.uid) and (
            spellings is None
            or patterns.matches(series.key.app, spellings)
            or patterns.matches(series.key.application, spellings)
            or patterns.matches(series.image.path, spellings)
        )

    return is_wanted
