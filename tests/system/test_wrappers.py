"""Whatever runs alone runs the same under each command that wraps another."""

import os
import pty
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from tests.support.checks import wait_until
from tests.support.command import OPCTL, has_ended, unprivileged
from tests.support.programs import compile_c, run, waiting

pytestmark = pytest.mark.needs_perf
BIN = Path(OPCTL).parent
WRAPPERS = {
    "record": [OPCTL, "record", "--"],
    "stat": [OPCTL, "stat", "-o", os.devnull, "--"],
    "pause": [OPCTL, "pause", "--"],
    "operf": [BIN / "operf"],
    "ocount": [BIN / "ocount", "-f", os.devnull],
}
every_wrapper = pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
RECORD = WRAPPERS["record"]


@pytest.fixture(autouse=True)
def own_directory(cli, monkeypatch):
    monkeypatch.setenv("OPCTL_SESSION_DIR", str(cli.session_dir))


@pytest.fixture(scope="module")
def signals(public):
    return compile_c(public / "signals", "signals.c")


def attempt(*line, **options):
    return subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)


def to_everyone(pid, number):
    """Signal every process of the job, as Slurm does."""
    for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
        process.send_signal(number)


def command_of(wrapper, program):
    (command,) = (c for c in psutil.Process(wrapper.pid).children() if c.name() == program.name)
    return command


def is_stopped(process):
    return process.status() == psutil.STATUS_STOPPED


def assert_arrive_once(job, send, numbers):
    """Signals are relayed in order, so a repeat would come before the last one."""
    for number in numbers:
        send(job.pid, number)
        assert int(job.process.stdout.readline()) == number
    os.kill(job.pid, signal.SIGRTMAX)
    assert int(job.process.stdout.readline()) == signal.SIGRTMAX


@every_wrapper
def test_each_signal_reaches_the_command_once(wrapper, signals):
    numbers = signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGXCPU, signal.SIGRTMIN
    with waiting(*wrapper, signals, process_group=0, stderr=subprocess.PIPE) as job:
        for send in (os.killpg, os.kill, to_everyone):
            assert_arrive_once(job, send, numbers)
        output, errors = job.process.communicate()

    assert (job.process.returncode, output, "lost" in errors) == (0, "", False)


def test_signals_to_the_group_reach_a_command_that_has_left_it(signals):
    with waiting(*RECORD, signals, "alone", process_group=0) as job:
        for send in (os.killpg, to_everyone, os.killpg):
            assert_arrive_once(job, send, [signal.SIGUSR2])


def test_a_search_by_the_wrappers_name_finds_no_witness_to_swallow_the_signal(signals):
    with waiting(BIN / "operf", signals) as job:
        family = [psutil.Process(job.pid), *psutil.Process(job.pid).children()]

        assert [p.pid for p in family if p.name() == "operf"] == [job.pid]
        assert [p.pid for p in family if str(BIN / "operf") in p.cmdline()] == [job.pid]


@pytest.mark.parametrize("number", [signal.SIGTSTP, signal.SIGSTOP])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_stop_and_continue(signals, number, send):
    with waiting(*RECORD, signals, process_group=0) as job:
        both = psutil.Process(job.pid), command_of(job, signals)
        send(job.pid, number)
        wait_until(lambda: all(map(is_stopped, both)))
        send(job.pid, signal.SIGCONT)
        wait_until(lambda: not any(map(is_stopped, both)))
        job.finish()


def test_group_that_is_stopped_goes_on_when_the_wrapper_is_continued(signals):
    with waiting(*RECORD, signals, process_group=0) as job:
        command = command_of(job, signals)
        os.killpg(job.pid, signal.SIGSTOP)
        wait_until(lambda: is_stopped(command))
        os.kill(job.pid, signal.SIGCONT)

        assert_arrive_once(job, os.killpg, [signal.SIGUSR1])


def test_command_that_alone_is_stopped_and_continued_ends_as_usual(signals):
    with waiting(*RECORD, signals) as job:
        command = command_of(job, signals)
        command.suspend()
        wait_until(lambda: is_stopped(command))
        command.resume()
        job.finish()


def test_killing_the_wrapper_kills_the_command(signals):
    with waiting(*WRAPPERS["stat"], signals) as job:
        command = command_of(job, signals)
        job.process.kill()
        wait_until(lambda: has_ended(command))


def test_ctrl_c_ends_the_script_around_it(cli, spin):
    script = f"{OPCTL} record -- {spin} 0.1 wait; echo went on"
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvp("bash", ["bash", "-c", script])
    with open(terminal, "r+b", buffering=0) as screen:
        assert screen.readline() == b"ready\r\n"
        screen.write(b"\x03")

        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGINT
    assert cli.json("report")["warnings"] == []


@every_wrapper
@pytest.mark.parametrize(
    "setup", [[], ["--ignore-signal=HUP,INT,PIPE,CHLD,XFSZ", "--block-signal=USR1,TERM"]]
)
def test_dispositions_limits_and_descriptors_are_inherited(wrapper, setup):
    limits = "--nofile=100:1000", "--stack=unlimited", "--memlock=0:65536", "--cpu=100:200"
    before = "sh", "-c", 'exec "$@" 7</dev/null', "sh", "prlimit", *limits, "env", *setup
    look = "grep", "-hE", "^(SigIgn|SigBlk|Max|pos)"
    places = "/proc/self/status", "/proc/self/limits", "/proc/self/fdinfo/7"

    assert run(*before, *wrapper, *look, *places) == run(*before, *look, *places)


@every_wrapper
def test_environment_of_another_python_is_passed_on_unchanged(wrapper, scratch, cli):
    for name in ("msgpack.py", "argparse.py", "sitecustomize.py"):
        (scratch / name).write_text("raise SystemExit('built for another Python')")
    for name in ("libz.so.1", "libm.so.6", sysconfig.get_config_var("INSTSONAME")):
        (scratch / name).write_text("not a library")
    environment = {
        "OPCTL_SESSION_DIR": str(cli.session_dir),
        "PYTHONHOME": "/absent",
        "PYTHONPATH": str(scratch),
        "PYTHONIOENCODING": "none",
        "PYTHONINSPECT": "1",
        "PYTHONVERBOSE": "1",
        "LD_LIBRARY_PATH": str(scratch),
        "LD_PRELOAD": "libc.so.6",
        "LANG": "xx_YY.ISO-8859-1",
        "BASH_FUNC_module%%": "() { :; }",
        "OPCTL_HIDDEN_A": "b",
    }

    result = attempt(*wrapper, "/usr/bin/env", env=environment)

    assert result.stdout == attempt("/usr/bin/env", env=environment).stdout, result.stderr
    assert (result.returncode, "import " in result.stderr) == (0, False)


def test_every_command_starts_under_another_pythons_home():
    programs = [path for path in BIN.iterdir() if path.name.startswith(("op", "ocount"))]
    assert len(programs) >= 10
    for program in programs:
        assert "opctl" in run(program, "--version", env={"PYTHONHOME": "/absent"})


def test_launcher_finds_its_python_through_a_link_and_a_long_path(tmp_path):
    folder = tmp_path / ("a long name " * 20) / ("x" * 200)
    folder.mkdir(parents=True)
    (folder / "venv").symlink_to(sys.prefix)
    (folder / "opctl").write_bytes(Path(OPCTL).read_bytes())
    (folder / "opctl").chmod(0o755)
    (tmp_path / "link").symlink_to(folder / "opctl")
    assert "install opctl again" in attempt(tmp_path / "link").stderr

    (folder / ".opctl-python").write_text(f"#!{folder}/venv/bin/python\n")

    assert run(tmp_path / "link", "--version").startswith("opctl ")


@every_wrapper
def test_a_crash_is_told(wrapper):
    result = attempt("prlimit", "--core=0", *wrapper, "sh", "-c", "kill -SEGV $$")

    assert result.returncode == 128 + signal.SIGSEGV
    assert "sh was ended by signal 11: Segmentation fault" in result.stderr


@pytest.mark.parametrize(
    "limits",
    [
        ["--stack=8589934592", "--as=1073741824"],
        ["--stack=unlimited", "--as=268435456"],
        ["--stack=262144"],
        ["--nofile=64"],
        ["--fsize=65536"],
        ["--fsize=0:unlimited"],
        ["--cpu=3"],
        ["--memlock=0"],
        ["--nproc=3:1000"],
        ["--nproc=32"],
    ],
    ids=" ".join,
)
def test_a_job_scripts_limits_cost_no_names(cli, scratch, spin, unused_uid, limits):
    os.chown(scratch, unused_uid, unused_uid)
    before = *unprivileged(unused_uid), "prlimit", *limits

    assert attempt(*before, *WRAPPERS["stat"], spin, 0.01).returncode == 0
    result = attempt(*before, *RECORD, spin, 0.2)

    assert result.returncode == 0, result.stderr
    rate = cli.json("report")["events"][0]["frequency"]  # It goes by the user's locked memory.
    assert cli.stored("symbol")["hot"] > 150 * rate / 1999


def test_checkpoint_after_the_time_limits_sigterm_is_sampled(cli, spin):
    script = f"trap '{spin} 0.3; exit 0' TERM; echo ready; read line"
    with waiting(*RECORD, "sh", "-c", script) as job:
        to_everyone(job.pid, signal.SIGTERM)

        assert job.process.wait() == 0
    assert cli.stored("symbol")["hot"] > 300
    assert cli.json("report")["warnings"] == []


@pytest.mark.parametrize("send", [os.kill, to_everyone])
def test_reports_say_that_a_recording_was_killed_but_not_that_it_is_running(cli, spin, send):
    def is_said(*options):
        return any("cut short" in text for text in cli.json("report", *options)["warnings"])

    with waiting(*RECORD, spin, 0.1, "wait") as job:
        job.step()
        assert not is_said()
        family = psutil.Process(job.pid).children()
        if send is to_everyone:  # Or the daemon may notice that the wrapper has gone.
            to_everyone(job.pid, signal.SIGSTOP)
        send(job.pid, signal.SIGKILL)
        wait_until(lambda: all(map(has_ended, family)))
    assert is_said()

    cli("record", "--", spin, 0.05)
    assert (is_said(), is_said("--session", "previous")) == (False, True)


def test_archive_of_a_killed_recording_says_so_too(cli, scratch, spin):
    with waiting(*RECORD, spin, 0.1, "wait") as job:
        job.step()
        family = psutil.Process(job.pid).children()
        job.process.kill()
        wait_until(lambda: all(map(has_ended, family)))
    cli("archive", "-o", scratch / "killed")

    result = attempt(OPCTL, "report", "--archive", scratch / "killed")

    assert "cut short" in result.stdout + result.stderr


def test_a_killed_service_is_no_recording_that_was_cut_short(cli):
    cli.start()
    cli.kill()

    assert not any("cut short" in text for text in cli.json("report")["warnings"])


@pytest.mark.parametrize("session", ["previous", "saved"])
def test_solver_that_its_launcher_leaves_is_sampled_to_its_end(cli, scratch, spin, faults, session):
    os.mkfifo(gate := scratch / "gate")
    launcher = f"(read line < {gate}; exec {spin} 0.3) > /dev/null 2>&1 & exit 3"

    result = attempt(*RECORD, "sh", "-c", launcher)
    assert (result.returncode, "goes on in the background" in result.stderr) == (3, True)
    recorder = psutil.Process(int(result.stderr.split()[-1]))
    if session == "saved":
        cli("save", session)
    cli("record", "--", faults)
    gate.write_text("go\n")
    wait_until(lambda: has_ended(recorder))

    assert cli.stored("symbol", session=session)["hot"] > 300
    assert set(cli.stored("app")) == {str(faults)}
    assert cli.json("report", "--session", session)["warnings"] == []


def test_stat_says_that_processes_were_left_running(scratch):
    os.mkfifo(gate := scratch / "gate")

    result = attempt(*WRAPPERS["stat"], "sh", "-c", f"cat {gate} > /dev/null 2>&1 &")
    gate.write_text("")

    assert "left processes running" in result.stderr
