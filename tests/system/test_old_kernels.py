"""The fallbacks for Linux 4.18, on which RHEL 8 is based, with the newer features refused."""

import os
import sys

import pytest

from opcollect import procfs
from tests.support import frames
from tests.support.checks import wait_until
from tests.support.command import ALICE, FREQUENCY, unprivileged
from tests.support.frames import EXPECTED, assert_none_invented, samples_like, stacks_of
from tests.support.jobs import scheduler_in
from tests.support.programs import compile_c, inside, run, waiting

pytestmark = pytest.mark.needs_perf

LATE_THREAD = """
import threading
def burn():
    while True:
        pass
input("ready\\n")
threading.Thread(target=burn).start()
input("ready\\n")
"""


@pytest.fixture
def old_kernel(scratch):
    """A prefix for a command. The test fails if the command never met a refusal."""
    log = scratch / "refusals"
    flags = "-shared", "-fPIC", f'-DREFUSALS="{log}"'
    library = compile_c(scratch / "old_kernel.so", "old_kernel.c", *flags)
    (etc := scratch / "etc").mkdir()
    (etc / "ld.so.preload").write_text(f"{library}\n")  # The daemon inherits no LD_PRELOAD.
    script = f"""
        mount -t overlay -o lowerdir={etc}:/etc none /etc
        mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
        exec "$@"
    """
    yield "unshare", "--mount", "sh", "-ec", script, "sh"
    assert log.read_text()


@pytest.fixture(params=["v1", "v2"])
def scheduler(request, scratch):
    if procfs.in_pid_namespace():
        pytest.skip("the kernel does not report moves between cgroups to a PID namespace")
    with scheduler_in(request.param, scratch.name) as made:
        yield made


def test_jobs_get_their_samples_owners_and_totals(cli, scheduler, spin, old_kernel):
    # The default filter would also keep the daemon's own samples in the preloaded library.
    cli.start("--image", spin, *scheduler.options, prefix=old_kernel)
    run(*inside(scheduler.cgroup("job_1/step_0"), *unprivileged(ALICE), spin, 0.4))
    loop = f"for n in $(seq 50); do {spin} 0.004; done"
    run(*inside(scheduler.cgroup("job_2/step_0"), "sh", "-c", loop))
    cli("dump")
    scheduler.remove("job_1")

    stored = cli.dumped("job")
    assert stored.keys() == {"1", "2"}
    assert stored["1"] == pytest.approx(0.4 * FREQUENCY, rel=0.1)
    (row,) = cli.json("jobs", "--finished", "--job", 1)["jobs"]
    assert row["uid"] == ALICE
    assert row["cpu_seconds"] == pytest.approx(0.4, rel=0.25)


def test_record_unwinds_from_copies_of_the_stack(cli, scratch, old_kernel):
    program = frames.compile_frames(scratch / "frames", *frames.NO_FRAME_POINTERS)

    cli("record", "--event", "cpu-clock", "--", program, 0.5, "leaf", prefix=old_kernel)

    stacks = stacks_of(cli)
    assert samples_like(stacks, EXPECTED["leaf"]) == samples_like(stacks, r".*;leaf") > 300
    assert_none_invented(stacks)
    assert not cli.json("report")["accounting"].get("stacks_without_copy")


def test_python_has_native_stacks_and_a_note(cli, old_kernel):
    burn = "import time\nwhile time.process_time() < 0.5: pass"

    result = cli.attempt("record", "--", sys.executable, "-c", burn, prefix=old_kernel)

    assert result.returncode == 0, result.stderr
    stacks = stacks_of(cli, "--native")
    assert samples_like(stacks, r".*_PyEval_EvalFrameDefault.*") > 0.8 * stacks.total() > 200
    assert "BPF" in result.stderr + cli.attempt("report").stderr


def test_lost_samples_are_counted_from_the_ring(cli, spin, old_kernel):
    daemon = cli.start("--buffer-size", "16K", prefix=old_kernel)
    with waiting(spin, 1, "wait") as process:
        daemon.suspend()
        process.step()
        daemon.resume()
        cli("dump")
        process.step()  # The kernel writes its count of lost records before the next one.

    stored = cli.dumped("app").total()
    lost = cli.json("report")["accounting"]["lost"]
    assert lost > 0.5 * FREQUENCY
    assert stored + lost >= 0.95 * 2 * FREQUENCY


def test_counting_finds_a_thread_that_starts_later(cli, cgroup, old_kernel):
    options = "--cgroup", cgroup, "--image", os.path.realpath(sys.executable)
    cli("start", *options, "--count", "task-clock", prefix=old_kernel)

    def counted():
        return sum(row["value"] for row in cli.client.counters()["rows"])

    with waiting(*inside(cgroup, sys.executable, "-c", LATE_THREAD)) as process:
        wait_until(lambda: cli.client.counters()["rows"])
        before = counted()
        process.step()
        wait_until(lambda: counted() > before + 0.5e9)
