"""The errors that opctl reports to people. Libraries raise them; only a main() prints them."""


class OpctlError(Exception):
    """A failure with its cause in `message` and, where one is known, its cure in `hint`."""

    code = "failed"
    exit_status = 1

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        if hint:
            self.add_note(hint)  # For a traceback.


class UsageError(OpctlError):
    """An option, argument or setting is wrong."""

    code = "usage"
    exit_status = 2


class NotThereYet(UsageError):
    """A setting names something that does not exist, but may later, as it can during boot."""


class NotRecorded(OpctlError):
    """The samples lack a dimension that was asked for."""


class DaemonUnavailable(OpctlError):
    """No daemon serves the session directory."""

    code = "no-daemon"
    exit_status = 3


class DaemonEnded(DaemonUnavailable):
    """The daemon took the request, and ended without an answer."""

    exit_status = 1


class DaemonTimeout(OpctlError):
    """The daemon did not answer in time. It may still carry out the request."""

    code = "timeout"


class TooManyConnections(OpctlError):
    """The daemon has no room for this client just now."""

    code = "crowded"


class AccessDenied(OpctlError):
    """The caller may not do this."""

    code = "denied"


class ProtocolError(OpctlError):
    """A message is malformed, too large, or of another protocol version."""

    code = "protocol"


class StoreError(OpctlError):
    """The session directory cannot be read or written."""

    code = "store"


class StoreBusy(StoreError):
    """Another process holds the session directory."""

    code = "busy"


class Withheld(StoreError):
    """The file is sound, but the daemon hands it to no ordinary user."""


class SessionGone(OpctlError):
    """A session was reset or removed during a read.

    It is no StoreError, because readers skip a file that raises one and go on with the rest.
    """

    code = "gone"


class NewerFormat(StoreError):
    """A file was written by a later opctl."""

    code = "newer-format"


_BY_CODE = {
    kind.code: kind
    for kind in (
        UsageError,
        DaemonUnavailable,
        DaemonTimeout,
        TooManyConnections,
        AccessDenied,
        ProtocolError,
        StoreError,
        StoreBusy,
        SessionGone,
        NewerFormat,
    )
}


def error_from_code(code: str, message: str, hint: str | None) -> OpctlError:
    """Rebuild an error that crossed the control socket."""
    return _BY_CODE.get(code, OpctlError)(message, hint)


def cannot_write(path: str, error: OSError) -> StoreError:
    """Return the error for output that a user has asked for."""
    return StoreError(
        f"cannot write {path}: {error.strerror}",
        hint="choose a folder that exists, that you may write, and that has room",
    )
