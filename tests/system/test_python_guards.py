"""What the daemon refuses a user who names a source file, or borrows the BPF programs."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from opcollect.bpf.syscall import Object
from opcore.errors import OpctlError, ProtocolError
from opctld.inspector.pool import Inspectors
from opctld.resolve.access import Access
from opctld.resolve.python_sources import PythonSources
from opctld.server import lending
from tests.support.checks import wait_until
from tests.support.command import ALICE, BOB
from tests.support.fuse import become
from tests.support.programs import run, waiting
from tests.support.pythons import SYSTEM_PYTHON

pytestmark = pytest.mark.needs_perf

_WITH_OWNER = """
import functools, opctld.main
from opcollect.sampling import kernel_walk
kernel_walk.Reader = functools.partial(kernel_walk.Reader, owner={owner})
opctld.main.main()
"""


@pytest.fixture
def digest_for():
    inspectors = Inspectors()
    sources = PythonSources(inspectors)

    def look(owner, path):
        version = sources.look(
            Access(0, owner, as_owner_alone=True), "", str(path), with_names=False
        )
        return version and version.digest

    yield look
    inspectors.close()


def test_source_has_a_digest_only_for_an_owner_who_may_read_it(digest_for, scratch):
    (folder := scratch / "private").mkdir(0o700)
    (source := folder / "a.py").write_text("pass\n")
    os.chown(folder, BOB, BOB)
    (link := scratch / "link.py").symlink_to(source)

    assert digest_for(BOB, source) == digest_for(BOB, link) == hashlib.sha256(b"pass\n").hexdigest()
    assert digest_for(ALICE, source) is digest_for(ALICE, link) is None
    with source.open() as held:
        assert digest_for(ALICE, f"/proc/self/fd/{held.fileno()}") is None


def test_group_of_a_set_gid_program_opens_no_source(scratch, unused_uid):
    (source := scratch / "a.py").write_text("pass\n")
    program = shutil.copy("/bin/cat", scratch)
    for path, mode in ((source, 0o640), (program, 0o2755)):
        os.chown(path, 0, BOB)
        os.chmod(path, mode)

    def is_readable_through(*prefix):
        with waiting(*prefix, "sh", "-c", f"echo ready; exec {program}") as process:
            process.step("ready")
            access = Access(process.pid, unused_uid, as_owner_alone=True)
            with contextlib.suppress(PermissionError):
                os.close(access.reopen(pinned))
                return True
        return False

    pinned = os.open(source, os.O_PATH)
    assert not is_readable_through(*become(unused_uid))
    os.chmod(program, 0o755)
    assert is_readable_through(*become(unused_uid, BOB))
    os.close(pinned)


def test_what_is_no_ordinary_file_has_no_digest(digest_for, scratch):
    os.mkfifo(scratch / "fifo.py")

    for path in (
        scratch / "fifo.py",
        scratch,
        "/proc/self/status",
        "/dev/zero",
        "a.py",
        "<string>",
    ):
        assert digest_for(ALICE, path) is None


def borrow(lender, uid):
    loan = lender.lend(uid, 1, [0, 0])
    return loan["loan"], list(map(Object, loan["descriptors"]))


def test_loan_is_its_users_alone_and_has_one_output_for_each_cpu():
    lender, cpu = lending.Lender(), min(os.sched_getaffinity(0))
    number, _held = borrow(lender, ALICE)

    assert len(list(map(Object, lender.outputs(ALICE, number, 0, [cpu])["descriptors"]))) == 1
    for asked in ((ALICE, 0, [cpu]), (BOB, 0, []), (ALICE, 1, []), (ALICE, 0, [10**6])):
        with pytest.raises(ProtocolError):
            lender.outputs(asked[0], number, *asked[1:])


def test_one_user_cannot_take_all_loans_and_gets_back_those_that_have_ended(monkeypatch):
    monkeypatch.setattr(lending, "_MAX_LOANS", 6)
    lender = lending.Lender()
    held = [borrow(lender, ALICE) for _ in range(3)]

    with pytest.raises(OpctlError, match="too many"):
        borrow(lender, ALICE)
    assert borrow(lender, BOB)

    def is_lent():
        try:
            return borrow(lender, ALICE)
        except OpctlError:
            return False

    held.clear()
    wait_until(is_lent)


@pytest.mark.parametrize(("owner", "is_read"), [(0, True), (ALICE, False)])
def test_lent_program_on_a_whole_cpu_reads_only_its_borrowers_processes(
    cli, scratch, cgroup, owner, is_read
):
    """The daemon's own reader gets an owner here, and samples a process of root's."""
    script = "def hot():\n    for number in range(20000000):\n        number *= number\nhot()\n"
    config = scratch / "opctl.toml"
    config.write_text(f'cgroup = "{cgroup}"\ncallgraph = "dwarf"\nevent = "cpu-clock"\n')
    daemon = _WITH_OWNER.format(owner=owner), "--session-dir", cli.session_dir, "--config", config
    with subprocess.Popen([sys.executable, "-c", *daemon]):
        try:
            wait_until(lambda: cli.attempt("dump").returncode == 0)
            joining = "sh", "-c", f'echo $$ > {cgroup}/step/cgroup.procs; exec "$@"', "sh"
            run(*joining, SYSTEM_PYTHON, "-c", script)
        finally:
            cli("shutdown")

    found = cli.stored("symbol")
    assert ("hot" in found) == is_read
    if is_read:
        assert found.most_common(1)[0][0] == "hot"
    else:  # The allocator can take as long as the interpreter's loop.
        assert found["_PyEval_EvalFrameDefault"] > 0
