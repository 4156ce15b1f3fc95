"""Starts the process that calls libdw, queries it, and replaces it when a file has killed it."""

from typing import TYPE_CHECKING, Any

from opcore.errors import OpctlError

if TYPE_CHECKING:
    from opcore.helper import Helper, HelperDied

LIBRARY = "libdw.so.1"
TIMEOUT_SECONDS = 60


class Connection:
    """One process, started at the first query, serves every image of a profile."""

    def __init__(self) -> None:
        self._helper: Helper | None = None

    def ask(self, *query: object) -> dict[str, Any]:
        """Return the worker's answer, or a fatal error if it died.

        Raises OpctlError if there is no libdw.
        """
        from opcore.helper import Helper, HelperDied  # A report by symbol never needs these.

        helper = self._helper or Helper(
            "opanalysis.symbols.dwarf.worker", LIBRARY, str(TIMEOUT_SECONDS), is_attached=True
        )
        # After any exception, Ctrl-C included, a late answer must not pass for the next one.
        self._helper = None
        try:
            answer: dict[str, Any] = helper.ask(query)
        except HelperDied as death:
            return {"error": _cause_of(death), "is_fatal": True}
        if error := answer.get("load_error"):
            raise OpctlError(
                f"lines and inlined functions need libdw, which cannot be loaded: {error}",
                hint="install libdw1 (Debian, Ubuntu, SUSE) or elfutils-libs (RHEL, Fedora)",
            )
        self._helper = helper
        return answer


def _cause_of(death: "HelperDied") -> str:
    import signal

    if death.signal == signal.SIGALRM:
        return f"libdw gave no answer within {TIMEOUT_SECONDS} s"
    how = signal.strsignal(death.signal) if death.signal else death.message
    return f"the process that calls libdw ended: {how}"
