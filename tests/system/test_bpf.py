"""BPF programs, on the real kernel."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from opcollect.perf import probes
from tests.support.checks import wait_until
from tests.support.command import FREQUENCY
from tests.support.programs import compile_c, waiting

pytestmark = pytest.mark.needs_perf

# Several pages of machine code, which take longer than the rest of sending a packet.
STEPS = 4000
PAGE = 4096


def is_loaded(name):
    return f"_{name}\t[bpf]" in Path("/proc/kallsyms").read_text(errors="replace")


@pytest.fixture(scope="module")
def bpf(public):
    program = compile_c(public / "bpf", "bpf.c")
    trial = subprocess.run([program, "opctl_trial", "1"], input="", capture_output=True, text=True)
    if any(os.strerror(code) in trial.stderr for code in (errno.EPERM, errno.ENOSYS)):
        pytest.skip(f"this kernel loads no BPF program for us: {trial.stderr.strip()}")
    with waiting(program, "opctl_trial", 1):
        if not is_loaded("opctl_trial"):
            pytest.skip("BPF programs have no symbols: see net.core.bpf_jit_{enable,kallsyms}")
    if not probes.supports("ksymbol_records"):
        pytest.skip("this kernel writes no perf record for a BPF program")
    return program


def by_program(cli):
    """Return the samples by BPF program, whose symbols are bpf_prog_TAG_NAME."""
    found = cli.dumped("image,symbol")
    return {name.split("_", 3)[3]: n for (image, name), n in found.items() if image == "[bpf]"}


@pytest.mark.parametrize("starts_first", ["daemon", "program"])
def test_program_keeps_its_name_after_it_is_unloaded(cli, bpf, starts_first):
    if starts_first == "daemon":
        cli.start()
    with waiting(bpf, "opctl_filter", STEPS) as process:
        cli.start()
        process.finish()
    wait_until(lambda: not is_loaded("opctl_filter"))

    assert by_program(cli)["opctl_filter"] > 0.25 * 0.3 * FREQUENCY
    found = cli.stored("app,image,address")
    offsets = [int(at, 16) for app, image, at in found if (app, image) == (str(bpf), "[bpf]")]
    assert min(offsets) < PAGE < 2 * PAGE < max(offsets)


def test_program_that_follows_another_has_its_own_name(cli, bpf):
    cli.start()
    for name in ("opctl_first", "opctl_second"):
        with waiting(bpf, name, STEPS) as process:
            process.finish()
        wait_until(lambda name=name: not is_loaded(name))

    found = by_program(cli)

    assert min(found["opctl_first"], found["opctl_second"]) > 0.25 * 0.3 * FREQUENCY
