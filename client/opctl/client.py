"""Controls a daemon. `status` must start fast, so each other method imports what it needs."""

from __future__ import annotations

import contextlib
import os
import time

from opcore import locations
from opcore.connection import Connection, encode_request
from opcore.errors import DaemonEnded, DaemonUnavailable, OpctlError, StoreBusy, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from opcore.protocol import Message
    from opcore.store.folder import Folder

    Path = str | os.PathLike[str]

STATUS_SECONDS = 10.0
COMMAND_SECONDS = 60.0
# How long the lock may be held with no daemon answering: one is starting or ending, or resetting.
_BUSY_SECONDS = 10.0


class Client:
    """The control commands of one session directory's daemon. Use one Client for each thread.

    It connects when first used, stays connected, and connects again after the daemon restarts.
    """

    def __init__(self, session_dir: Path | None = None, *, timeout: float | None = None) -> None:
        self._connection: Connection | None = None
        if timeout is not None and not 0 < timeout < 1e9:
            raise UsageError(f"a timeout of {timeout} s is impossible", hint="give one above 0")
        self.session_dir = locations.session_directory(session_dir)
        self.timeout = timeout
        self._last_query: tuple[object, float, bytes] = None, 0, b""
        # For the command line: a warning for each other host whose live session was left alone.
        self._skipped_hosts: list[str] = []

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        """Drop the connection. The daemon goes on."""
        if self._connection:
            self._connection.close()
            self._connection = None

    def start(
        self, *, config: Path | None = None, idle: bool = False, **options: object
    ) -> Message:
        """Start the daemon if need be, change these settings, and sample. Returns the status.

        With `idle`, sampling that is off stays off until the next start.
        """
        from opctl import service
        from opctl.launch import launch
        from opctl.options import start_request

        request = start_request(options, config) | ({"idle": True} if idle else {})

        def start_daemon(deadline: float) -> Message:
            if (status := service.call(self.session_dir, request, deadline)) is not None:
                return status
            status, connection, process = launch(
                request, deadline, [f"--session-dir={self.session_dir}"]
            )
            connection.close()
            process.wait()
            return status

        return self._call_or(request, start_daemon)

    def stop(self) -> None:
        """Stop sampling, dump, and release the counters. Does nothing without a daemon."""
        self._call_or(
            {"command": "stop"}, lambda deadline: self._tell_restarting_daemon("stop", deadline)
        )

    def pause(self, *, job: int | str | None = None, linger: float = 0) -> None:
        """Return once the counters are free. Does nothing without a daemon.

        It lasts until `resume`, or until this process ends. One for a `job` lasts until `linger`
        seconds after the job instead.
        """
        if not 0 <= linger < 1e9 or (linger and job is None):
            raise UsageError(f"a pause cannot linger {linger} s", hint="give a job, and 0 or more")
        self._change_pauses({"command": "pause", "linger_ns": round(linger * 1e9)}, job)

    def resume(self, *, job: int | str | None = None) -> None:
        """End this process's latest pause, or the job's. Profiling goes on if it was the last."""
        self._change_pauses({"command": "resume"}, job)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the counters to a `with` block."""
        self.pause()
        try:
            yield
        finally:
            self.resume()

    def _change_pauses(self, request: Message, job: int | str | None) -> None:
        from opcore.jobs import check_id

        self.close()  # The holder is whoever connected, which may have been before a fork.
        try:
            self._call(request | {"job": None if job is None else check_id(job)})
        except DaemonEnded:
            raise
        except DaemonUnavailable:
            pass

    def reload(self) -> list[str]:
        """Have the config file read again. Returns its settings that `start` has overridden."""
        return list(self._call({"command": "reload"})["overridden"])

    def dump(self, image: Path | Sequence[Path] | None = None) -> int:
        """Sync the samples taken so far, or those of some images. Returns how many it wrote."""
        return int(self._call({"command": "dump", "image": _spellings(image)})["written"])

    def shutdown(self) -> None:
        """Stop, forget the options given to `start`, and return once the daemon is gone."""
        from opctl import service

        def forget_options(deadline: float) -> Message:
            self.close()
            self._tell_restarting_daemon("shutdown", deadline)
            if self._has_saved_options():  # A crash left them.
                self._forget_saved_options()
            return {}

        self._call_or({"command": "shutdown"}, forget_options)
        if self._connection:
            self._connection.wait_for_daemon_to_exit(self._deadline())
            self.close()
        service.wait_until_down(self.session_dir)

    def status(self) -> Message:
        """Return the daemon's state and accounting, as `opctl status --json` prints it."""
        return self._call({"command": "status"}, self._deadline(STATUS_SECONDS))

    def counters(
        self,
        image: Path | Sequence[Path] | None = None,
        pid: int | str | Sequence[int | str] | None = None,
        cgroup: Path | Sequence[Path] | None = None,
        job: int | str | Sequence[int | str] | None = None,
    ) -> Message:
        """Return live totals from the daemon's memory, as `opctl counters --json` prints them."""
        # This may be called hundreds of times a second, so it repeats as little as it can:
        # symlinks are resolved once a second, and a closed connection is found by using it.
        now = time.monotonic()
        asked, expires_at, request = self._last_query
        if asked != (image, pid, cgroup, job) or now > expires_at:
            request = encode_request(_counters_request(image, pid, cgroup, job))
            asked = tuple(x[:] if isinstance(x, list) else x for x in (image, pid, cgroup, job))
            self._last_query = asked, now + 1, request
        deadline = now + (self.timeout or STATUS_SECONDS)
        if self._connection:
            try:
                return self._call_on(self._connection, request, deadline)
            except DaemonEnded:
                pass
        return self._call(request, deadline)

    def _recent(self, after: int | None, image: Path | Sequence[Path] | None = None) -> Message:
        """Return, for `opctl top`, the counts since the reply with that serial number."""
        return self._call({"command": "recent", "after": after, "image": _spellings(image)})

    def _add_verdict(self, job: str, verdict: str) -> None:
        self._call({"command": "verdict", "job": job, "verdict": verdict})

    def _rename_job(self, job: str, name: str | None) -> None:
        self._call({"command": "rename", "job": job, "name": name})

    def reset(self) -> None:
        """Empty the session `current`. Needs no daemon."""
        from opcore.store import layout, owned

        def discard(root: Folder) -> None:
            owned.discard_current(root)
            owned.prune_kept(root)

        self._change_session({"command": "reset"}, layout.CURRENT, discard)

    def save(self, name: str) -> None:
        """Rename the session `current`; a running daemon goes on into a new one."""
        from opcore.store import layout, owned

        self._change_session(
            {"command": "save", "name": layout.check_session_name(name)},
            layout.CURRENT,
            lambda root: owned.save_current(root, name),
            lambda root: owned.check_can_save(root, name),
        )

    def remove(self, name: str) -> None:
        """Delete a saved session, and what was kept of binaries for it alone. Needs no daemon."""
        from opcore.store import layout, owned

        def discard(root: Folder) -> None:
            owned.remove_saved(root, name)
            owned.prune_kept(root)

        request = {"command": "remove", "name": layout.check_session_name(name)}
        self._change_session(request, name, discard)

    def _change_session(
        self,
        request: Message,
        session: str,
        change: Callable[[Folder], None],
        check: Callable[[Folder], None] | None = None,
    ) -> None:
        """Change a session in the directory of every host that is not writing to it just now."""
        from opcore.store import access, hosts

        def change_alone(_: float) -> Message:
            if request["command"] == "reset" and not os.path.exists(self.session_dir):
                return {}
            access.open_for_reading(self.session_dir).close()
            self._skipped_hosts = hosts.change_all(self.session_dir, session, change, check)
            return {}

        self._skipped_hosts = []
        if status := self._call_or(request, change_alone):
            hosts.change_idle(self.session_dir, session, change, besides=status["session_dir"])

    def _deadline(self, default_seconds: float = COMMAND_SECONDS) -> float:
        return time.monotonic() + (self.timeout or default_seconds)

    def _connect(self, deadline: float) -> Connection:
        if self._connection and not self._connection.is_open():
            self.close()
        if self._connection is None:
            self._connection = Connection.to_daemon(self.session_dir, deadline)
        return self._connection

    def _call(self, request: Message | bytes, deadline: float | None = None) -> Message:
        deadline = deadline or self._deadline()
        return self._call_on(self._connect(deadline), request, deadline)

    def _call_on(
        self, connection: Connection, request: Message | bytes, deadline: float
    ) -> Message:
        try:
            return connection.call(request, deadline)
        except (OpctlError, KeyboardInterrupt):
            self.close()  # Or a late reply would be taken for the answer to the next request.
            raise

    def _call_or(self, request: Message, without_daemon: Callable[[float], Message]) -> Message:
        """Ask the daemon or, if there is none, do something else under the directory's lock."""
        deadline = self._deadline()
        busy_until = min(deadline, time.monotonic() + _BUSY_SECONDS)
        while True:
            try:
                return self._call(request, deadline)
            except DaemonEnded:
                # If another client shut it down just then, it has left no options behind.
                if request["command"] != "start" and self._has_saved_options():
                    raise
            except DaemonUnavailable:
                pass
            try:
                return without_daemon(deadline)
            except StoreBusy as error:
                from opcore.store.leases import InUseElsewhere

                if isinstance(error, InUseElsewhere) or time.monotonic() >= busy_until:
                    raise
                time.sleep(0.05)

    def _tell_restarting_daemon(self, command: str, deadline: float) -> Message:
        """Give the command to a daemon that systemd is about to restart, or it would sample."""
        from opctl import service

        if service.is_wanted_up(self.session_dir):
            service.call(self.session_dir, {"command": command}, deadline)
        return {}

    def _has_saved_options(self) -> bool:
        from opcore.store.hosts import directory_of_daemon

        return os.path.lexists(f"{directory_of_daemon(self.session_dir)}/{locations.STATE_FILE}")

    def _forget_saved_options(self) -> None:
        from opcore.store import hosts, leases, owned

        with (
            contextlib.suppress(leases.InUseElsewhere),  # They are that host's.
            owned.own(hosts.directory_of_daemon(self.session_dir)) as root,
        ):
            root.remove(locations.STATE_FILE)


def _spellings(image: Path | Sequence[Path] | None) -> list[str] | None:
    from opcore.patterns import spellings_of

    spellings = spellings_of(image)
    return None if spellings is None else sorted(spellings)


def _counters_request(
    image: Path | Sequence[Path] | None,
    pid: object,
    cgroup: Path | Sequence[Path] | None,
    job: int | str | Sequence[int | str] | None,
) -> Message:
    from opcore.units import parse_numbers

    cgroups = [cgroup] if isinstance(cgroup, str | os.PathLike) else cgroup
    request: Message = {
        "command": "counters",
        "image": _spellings(image),
        "pid": None if pid is None else parse_numbers(pid),
        "cgroup": None if cgroups is None else [os.fspath(path) for path in cgroups],
    }
    if job is not None:
        from opcore.jobs import check_id

        given = [job] if isinstance(job, str | int) else job
        request["job"] = [check_id(word.strip()) for one in given for word in str(one).split(",")]
    return request
