"""Runs the doctor's checks: the installation's here, and the rest in a tool of opctld."""

import errno
import resource
import signal
import time
from typing import Any

from opcore.diagnosis import installation, machine
from opcore.diagnosis.findings import Finding
from opcore.errors import DaemonTimeout
from opctl.spawning import Crashed, spawn

_TOOL = "opctld.tools.doctor"


def examine(session_dir: str | None, seconds: float) -> list[Finding]:
    """Every finding, with causes before their consequences. Each trial may take `seconds`."""
    findings = [installation.check_architecture(), *installation.check_packages()]
    can_run = all(finding.status != "failed" for finding in findings)
    findings += installation.check_libraries()
    # A process for each, since a filter may kill the one and a dead mount may hang the other.
    requests: dict[str, dict[str, Any]] = {"perf-events": {}}
    if session_dir:
        requests["session-dir"] = {"session_dir": session_dir}
    for check, request in requests.items():
        if can_run:
            findings += _try(check, request, seconds)
        else:
            findings.append(Finding(check, "skipped", "needs an installation that works"))
    return findings


def _try(check: str, request: dict[str, Any], seconds: float) -> list[Finding]:
    try:
        result, connection, process = spawn(request, time.monotonic() + seconds, (), _TOOL)
    except Crashed as crash:
        if crash.signal == signal.SIGSYS and machine.has_seccomp_filter():
            return [machine.SECCOMP.finding(check, "failed")]
        return [Finding(check, "failed", f"opctld cannot run: {crash}", [installation.REINSTALL])]
    except DaemonTimeout:
        message = f"the trial did not end within {seconds:g} s"
        cure = "look for a file system that hangs, or allow longer with --timeout"
        return [Finding(check, "failed", message, [cure])]
    except OSError as error:
        cure = "check the limits on processes and memory (ulimit -a)"
        if error.errno == errno.EMFILE:
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            cure = f"raise the limit on descriptors (ulimit -n, now {limit})"
        return [Finding(check, "failed", f"opctld cannot be started: {error.strerror}", [cure])]
    connection.close()
    process.wait()
    return [Finding(**fields) for fields in result["findings"]]
