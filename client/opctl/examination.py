"""Runs the doctor's checks: the installation's here, and the rest in helper processes."""

import errno
import resource
import signal

from opcore.diagnosis import installation, machine
from opcore.diagnosis.findings import Finding
from opcore.helper import Helper, HelperDied


def examine(session_dir: str | None, seconds: float) -> list[Finding]:
    """Return every finding, causes before their consequences. Each helper may take `seconds`."""
    findings = [installation.check_architecture(), *installation.check_packages()]
    can_run = all(finding.status != "failed" for finding in findings)
    findings += installation.check_libraries()
    # A process for each, since a filter may kill the one and a dead mount may hang the other.
    requests: dict[str, str | None] = {"perf-events": None}
    if session_dir:
        requests["session-dir"] = session_dir
    for check, request in requests.items():
        if can_run:
            findings += _run_checks(check, request, seconds)
        else:
            findings.append(Finding(check, "skipped", "needs an installation that works"))
    return findings


def _run_checks(check: str, session_dir: str | None, seconds: float) -> list[Finding]:
    """Return a helper's findings or, if it fails, one for `check` that says why."""
    try:
        doctor = Helper("opctld.doctor")
        try:
            doctor.socket.settimeout(seconds)
            return [Finding(*fields) for fields in doctor.ask(session_dir)]
        finally:
            doctor.death()
    except HelperDied as crash:
        if crash.signal == signal.SIGSYS and machine.has_seccomp_filter():
            return [machine.SECCOMP.finding(check, "failed")]
        return [Finding(check, "failed", f"opctld cannot run: {crash}", [installation.REINSTALL])]
    except TimeoutError:
        message = f"the trial did not end within {seconds:g} s"
        cure = "look for a file system that hangs, or allow longer with --timeout"
        return [Finding(check, "failed", message, [cure])]
    except OSError as error:
        cure = "check the limits on processes and memory (ulimit -a)"
        if error.errno == errno.EMFILE:
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            cure = f"raise the limit on descriptors (ulimit -n, now {limit})"
        return [Finding(check, "failed", f"opctld cannot be started: {error.strerror}", [cure])]
