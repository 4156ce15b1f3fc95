"""A pytest plugin that, when CI is set, turns every unexpected skip into a failure.

Otherwise a tool that the set-up forgot to install would silently take its tests with it.
"""

import os
import platform

import pytest

# The starts of the reasons that depend on the CPU or the kernel, or on what Debian does not pack.
EXPECTED = (
    "this machine has a PMU",
    "this kernel has no msr PMU",
    "this kernel has no autogroups",
    "libpfm4 is missing, or knows no event with masks on this CPU",
    "no hierarchy of cgroup v1",
    "-X perf needs Python 3.12",
    "the Slurm of bullseye has no support for cgroup v2",
    "the Slurm of forky has no support for cgroup v1",
    "needs micromamba",
)
# Any other architecture also skips the tests of x86's code, events and linker.
_X86_ONLY = ("x86", "no GNU linker for i386", "objdump and gprof know one machine")


def is_expected(reason, machine):
    needs_x86 = any(words in reason for words in _X86_ONLY)
    return reason.startswith(EXPECTED) or (needs_x86 and machine != "x86_64")


def _fail_if_unexpected(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        path, line, message = report.longrepr
        reason = message.removeprefix("Skipped: ")
        if not is_expected(reason, platform.machine()):
            report.outcome = "failed"
            report.longrepr = (
                f"{path}:{line}: unexpected skip in CI: {reason}\n"
                "Have packaging/install-dependencies install what is missing. "
                "If no package can help, add the reason to tests/support/skips.py."
            )
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_unexpected((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_unexpected((yield))
