"""`operf`, `ocount` and `ophelp` on the real kernel."""

import os
import signal

import pytest

from opcollect.events import libpfm
from opcollect.perf.refusals import sysctl
from tests.support.checks import assert_refused, assert_share
from tests.support.command import ALICE, Opctl, unprivileged
from tests.support.oprofile import OldCommands
from tests.support.programs import waiting

pytestmark = pytest.mark.needs_perf
EVENT = "cpu-clock:250000:0:1:1"
FAULTS = 20_000


@pytest.fixture
def old(cli, scratch):
    return OldCommands(scratch / "home", cli.session_dir)


def finished(process, *, interrupt=False):
    if interrupt:
        process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return output


def brief(output):
    return [line.split(",") for line in output.splitlines()]


def test_operf_samples_a_command_and_exits_with_its_status(old, cli, spin):
    result = old.attempt("operf", "-e", EVENT, "-tcl", "sh", "-c", f"{spin} 0.4; exit 7")

    assert result.returncode == 7
    assert "-l is ignored" in result.stderr
    symbols = cli.stored("symbol")
    assert_share(symbols["hot"], symbols["hot"] + symbols["cold"], 0.75)
    assert cli.stored("thread,cpu").total() == symbols.total()


def test_operf_keeps_the_previous_session_unless_it_appends(old, scratch, spin, faults):
    del old.environment["OPCTL_SESSION_DIR"]
    for arguments in ([spin, 0.05], ["-g", faults], ["--append", spin, 0.05]):
        old("operf", *arguments, cwd=scratch)

    store = Opctl(scratch / "opctl_data")
    assert set(store.stored("app", session="previous")) == {str(spin)}
    assert set(store.stored("app")) == {str(spin), str(faults)}


@pytest.mark.parametrize("uid", [0, ALICE])
def test_operf_follows_old_and_new_threads_until_the_process_ends(old, scratch, family, uid):
    if uid and sysctl("perf_event_paranoid") > 2:
        pytest.skip("kernel.perf_event_paranoid allows users no events")
    prefix = unprivileged(uid) if uid else ()
    (folder := scratch / "own").mkdir()
    os.chown(folder, uid, uid)
    with waiting(*prefix, family, "threads") as running:
        options = "-d", folder, "-t", "-e", EVENT, "--pid", running.pid
        operf = old.launch("operf", *options, prefix=prefix)
        running.finish()
        finished(operf)

    found = Opctl(folder).stored("thread,symbol")
    assert len([thread for thread, symbol in found if symbol == "in_thread"]) == 8


def test_operf_samples_all_of_a_pid_namespace_until_interrupted(old, cli, scratch, spin):
    script = f"""
        mkfifo said; "$0" -s -e {EVENT} 2>said & exec 3<said
        grep -q started <&3; {spin} 0.3; kill -INT $!; wait $!
    """
    namespace = "unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", script
    old("operf", prefix=namespace, cwd=scratch)

    symbols = cli.stored("symbol")
    assert_share(symbols["hot"], symbols["hot"] + symbols["cold"], 0.75)


def test_stack_depth_truncates_frame_pointer_chains(cli, faults):
    cli("record", "--callgraph=fp", "--stack-depth=3", "--", faults)

    stacks = cli("export", "--format=folded", "--no-inline", "-o", "-").splitlines()
    # Besides the frames, a line has its program and the mark of truncation.
    assert max(line.count(";") + 1 for line in stacks) in (4, 5)
    assert "too deep" in cli("report")


def test_ocount_counts_a_command_under_the_names_given(old, faults):
    events = "PAGE-FAULTS:0:0:1,cs"
    result = old.attempt("ocount", "-b", "-e", events, "sh", "-c", f"{faults}; exit 3")

    first, second = brief(result.stdout)
    assert (result.returncode, first[0], first[2]) == (3, "PAGE-FAULTS:0:0:1", "100.00")
    assert FAULTS <= int(first[1]) < FAULTS + 1000
    assert second[0] == "cs"


def test_ocount_separates_threads_and_follows_children_only_of_processes(old, family):
    with waiting(family, "threads") as running:
        threads = sorted(os.listdir(f"/proc/{running.pid}/task"), key=int)
        common = "ocount", "-b", "-e", "task-clock"
        apart = old.launch(*common, "-t", "-p", running.pid)
        alone = old.launch(*common, "-r", running.pid)
        running.finish()
        rows, ((_, main_alone, _),) = brief(finished(apart)), brief(finished(alone))

    assert [row[0] for row in rows] == threads
    # Each of eight threads burns 0.1 s, and the main thread starts four of them.
    main, *others = (int(row[2]) / 1e9 for row in rows)
    assert int(main_alone) / 1e9 < 0.09 < min(others)
    assert main > 4 * 0.09


def test_ocount_ends_after_its_intervals(old, scratch):
    old("ocount", "-s", "-c", "-b", "-i", "100:2", "-f", scratch / "counts")

    rows = brief((scratch / "counts").read_text())
    cpus = os.sysconf("SC_NPROCESSORS_ONLN")
    assert [index for index, row in enumerate(rows) if row[0] == "timestamp"] == [0, cpus + 1]
    assert len({row[0] for row in rows}) == cpus + 1


def test_ocount_prints_its_table_when_interrupted(old):
    output = finished(old.launch("ocount", "-C", 0, "-e", "cpu-clock"), interrupt=True)

    heading, row = output.splitlines()[-2:]
    assert heading == "\tEvent                    Count                    % time counted"
    assert row.split()[::2] == ["cpu-clock", "100.00"]


def test_ophelp_lists_and_checks(old):
    assert "cpu-clock: (counter: all)\n" in old("opcontrol", "--list-events")
    assert old("ophelp", "page-faults") == "2\n"
    old("ophelp", "--check-events", old("ophelp", "-d").strip(), "faults:100")
    assert_refused(old.attempt("ophelp", "-e", "cpu-clock:5"), 1, "at least 10000")


def test_ophelp_describes_another_cpu(old):
    if os.uname().machine != "x86_64" or not libpfm.load():
        pytest.skip("needs libpfm4 with its tables for x86")
    skylake = "ophelp", "--cpu-type", "i386/skylake"

    assert old(*skylake, "-r") == "Intel Skylake\n"
    assert old(*skylake, "L2_RQSTS") == f"{0x24}\n"
    assert old(*skylake, "-u", "L2_RQSTS") == f"{0xFF}\n"
    assert "\t0x3f: (name=MISS) " in old(*skylake)
    assert_refused(old.attempt("ophelp", "-c", "z80"), 1, "no CPU type 'z80'")
