"""Try what profiling needs, and give the cause and the cure of whatever is in the way.

Run it as the user who will profile. It exits with 1 only if something prevents profiling.

It samples only itself and changes no setting, but may leave an empty file named lock in an existing
session directory. --timeout bounds its trials, in case a file system hangs.
"""

import argparse
import os

from opcore.diagnosis.findings import Finding
from opcore.locations import DEFAULT_SESSION_DIR, RECORD_DIR, session_directory
from opcore.text import printable
from opctl.arguments.control import add_control, add_json, timeout_from
from opctl.client import COMMAND_SECONDS
from opctl.examination import examine
from opctl.output import print_json
from opctl.streams import ReaderMayLeave


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser, default_dir=f"{DEFAULT_SESSION_DIR} for root and ./{RECORD_DIR} for others")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    default_dir = DEFAULT_SESSION_DIR if os.geteuid() == 0 else RECORD_DIR
    session_dir = session_directory(arguments.session_dir, default_dir)
    findings = examine(session_dir, timeout_from(arguments) or COMMAND_SECONDS)
    statuses = {finding.status for finding in findings}
    works = "failed" not in statuses
    with ReaderMayLeave():
        if arguments.json:
            print_json({"ok": works, "checks": [finding._asdict() for finding in findings]})
        else:
            _print_table(findings)
            limits = ", within the limits above" if "limited" in statuses else ""
            print(f"\nProfiling works{limits}." if works else "\nProfiling cannot work yet.")
    return 0 if works else 1


def _print_table(findings: list[Finding]) -> None:
    width = max(len(finding.check) for finding in findings)
    for check, status, message, cures in findings:
        label = f"{status:<7}  {check:<{width}}  "
        print(label + printable(message))
        for cure in cures:
            print(f"{'':{len(label)}}- {printable(cure)}")
