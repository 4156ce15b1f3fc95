"""Helper processes, on a module that does as each request says."""

import os
import resource
import signal
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from opcore.helper import Helper, HelperDied
from opcore.rlimits import soft_limit

MODULE = """
import os, resource, signal, sys, time
from opcore.helper import serve
serve(lambda request: eval(request[0], globals(), {"value": request[1:]}))
"""


@pytest.fixture(autouse=True)
def python_with_the_module(tmp_path, monkeypatch):
    """A helper obeys no PYTHONPATH, so the module goes in an environment on top of this one."""
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    (packages / "obedient.py").write_text(MODULE)
    own = sysconfig.get_path("platlib")
    (packages / "own.pth").write_text(f"import site; site.addsitedir({own!r})")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "venv/bin/python"))


def test_messages_of_any_size_and_any_file_name_come_back_whole():
    helper = Helper("obedient", "--flag")

    for value in (None, "\udcff\n", {"a": [1, 2.5]}, os.urandom(3_000_000)):
        assert helper.ask(["value[0]", value]) == value
    assert helper.ask(["sys.argv[1:]"]) == ["--flag"]
    helper.socket.close()
    assert helper.process.wait() == 0


def test_helper_shares_no_folder_session_environment_or_descriptor(monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    with open(os.devnull) as file:
        os.set_inheritable(file.fileno(), True)
        helper = Helper("obedient")

    facts = helper.ask(["os.getcwd(), os.getsid(0), os.getenv('SECRET')"])

    assert facts == ["/", helper.process.pid, None]
    assert sorted(os.listdir(f"/proc/{helper.process.pid}/fd")) == ["0", "1", "2"]
    helper.death()


def test_attached_helper_shares_them_but_imports_nothing_from_them(tmp_path, monkeypatch):
    (tmp_path / "obedient.py").write_text("raise SystemExit('an impostor')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    helper = Helper("obedient", is_attached=True)

    facts = helper.ask(["os.getcwd(), os.getsid(0), os.getenv('PYTHONPATH')"])

    assert facts == [str(tmp_path), os.getsid(0), str(tmp_path)]


def test_attached_helper_and_its_descriptors_go_with_the_object():
    before = os.listdir("/proc/self/fd")
    helper = Helper("obedient", is_attached=True)
    pid = helper.ask(["os.getpid()"])

    del helper

    assert not Path(f"/proc/{pid}").exists()
    assert os.listdir("/proc/self/fd") == before


@pytest.mark.parametrize(
    ("module", "code", "message", "number"),
    [
        ("obedient", "1 / 0", "ZeroDivisionError: division by zero", None),
        ("obedient", r"sys.exit('noise\n' * 100_000 + 'the end')", "the end", None),
        ("obedient", "os._exit(3)", "it ended without a word", None),
        ("obedient", "signal.raise_signal(9)", "signal 9 ended it", signal.SIGKILL),
        ("absent", "", "No module named absent", None),
    ],
)
def test_death_is_explained_now_and_at_each_later_request(module, code, message, number):
    helper = Helper(module)

    for _ in range(2):
        with pytest.raises(HelperDied, match=f"{message}$") as death:
            helper.ask([code])
        assert death.value.signal == number


def test_helper_that_hangs_times_out_and_is_killed():
    helper = Helper("obedient")
    helper.socket.settimeout(0.01)

    with pytest.raises(TimeoutError):
        helper.ask(["time.sleep(1000)"])
    helper.death()

    assert helper.process.wait() == -signal.SIGKILL


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN])
def test_ctrl_c_ends_a_helper_silently_unless_its_parent_ignores_it(handler):
    before = signal.signal(signal.SIGINT, handler)
    try:
        helper = Helper("obedient", is_attached=True)
    finally:
        signal.signal(signal.SIGINT, before)

    assert helper.ask(["int(signal.getsignal(signal.SIGINT))"]) == handler


def test_soft_limit_on_processes_is_lifted_for_the_helper_alone():
    _, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    with soft_limit(resource.RLIMIT_NPROC, 1):
        helper = Helper("obedient", is_attached=True)

        assert resource.getrlimit(resource.RLIMIT_NPROC) == (1, hard)
    assert helper.ask(["resource.getrlimit(resource.RLIMIT_NPROC)"]) == [hard, hard]
