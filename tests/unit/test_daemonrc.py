"""What `opcontrol` makes of a daemonrc and of its options. No daemon is started."""

import os
import subprocess
import sys

import pytest

from opcore.errors import UsageError
from oprofile import choices, ocount, opcontrol, operf
from oprofile.daemonrc import Daemonrc
from oprofile.shared import reading_directory

LEFT_BEHIND = """\
SESSION_DIR=/var/lib/oprofile
CHOSEN_EVENTS_0=CPU_CLK_UNHALTED:100000:0:1:1
CHOSEN_EVENTS_1=INST_RETIRED:200000:0:0:1
CHOSEN_EVENTS_2=STALE:1
NR_CHOSEN=2
SEPARATE_LIB=1
SEPARATE_KERNEL=0
SEPARATE_THREAD=1
SEPARATE_CPU=0
VMLINUX=/boot/vmlinux
IMAGE_FILTER=/bin/sh,/boot/vmlinux
CPU_BUF_SIZE=0
CALLGRAPH=16
KERNEL_RANGE=c0100000,c02a0000
XENIMAGE=none
"""
MEANING = {
    "event": ["CPU_CLK_UNHALTED:100000:0:1:1", "INST_RETIRED:200000:0:0:1"],
    "image": ["/bin/sh", "[kernel]"],
    "vmlinux": "/boot/vmlinux",
    "callgraph": "fp",
    "stack_depth": 17,
    "dependents": "lib",
    "separate": ["process", "thread"],
}


@pytest.fixture(autouse=True)
def daemonrc(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OPCTL_SESSION_DIR", str(tmp_path / "session"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".oprofile").mkdir()
    return tmp_path / ".oprofile/daemonrc"


@pytest.fixture
def call(monkeypatch, capsys):
    def run(module, *words):
        monkeypatch.setattr(sys, "argv", ["program", *words])
        return module.main(), *capsys.readouterr()

    return run


def options():
    return choices.options_for(Daemonrc.load(), is_new_daemon=False)


def edited(template):
    return "".join(template.format(*line.split("=")) for line in LEFT_BEHIND.splitlines())


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(LEFT_BEHIND.encode(), id="as written"),
        pytest.param(edited("{}={}\r\n").encode("utf-8-sig"), id="notepad"),
        pytest.param(edited("{}={}\r\n").encode("utf-16"), id="powershell"),
        pytest.param(edited('  export {}="{}" # Jörg\n\n').encode("latin-1"), id="exported"),
        pytest.param(edited("{} = '{}'\t\n").rstrip().encode(), id="spaced"),
        pytest.param(edited("{}={}  # why\n").encode(), id="commented"),
        pytest.param(
            LEFT_BEHIND.replace("_0=", "[0]=").replace("_1=", "[1]=").encode(), id="array"
        ),
        pytest.param(f"CALLGRAPH=2\nif true; then\n{LEFT_BEHIND}".encode(), id="overridden"),
    ],
)
def test_file_is_read_however_it_was_saved(daemonrc, call, content):
    daemonrc.write_bytes(content)
    assert options() == MEANING
    assert Daemonrc.load().session_dir() is None

    assert call(opcontrol, "--callgraph=0")[0] == 0
    assert options() == MEANING | {"callgraph": "none", "stack_depth": "none"}
    assert b"XENIMAGE" in daemonrc.read_bytes()


def test_pending_changes_are_taken_over(daemonrc, call):
    daemonrc.write_text("CALLGRAPH=1\n")
    os.utime(daemonrc, (0, 0))
    daemonrc.with_name("daemonrc_new").write_text(LEFT_BEHIND)
    os.utime(daemonrc.with_name("daemonrc_new"), (9, 9))

    call(opcontrol, "--separate=none")
    assert options() == MEANING | {"dependents": "none", "separate": "none"}


def test_shell_syntax_stays_data_in_both_directions(daemonrc, call, tmp_path):
    daemonrc.write_text("VMLINUX=/boot/`touch ran`\n")
    assert options()["vmlinux"] == "/boot/`touch ran`"

    path = "/a b/it's+@#;$(touch ran)"
    call(opcontrol, "--vmlinux", path, "--image", f"{path},/c\\,d")
    subprocess.run(["sh", daemonrc], check=True)
    assert (options()["vmlinux"], options()["image"]) == (path, ["[kernel]", "/c,d"])
    assert not (tmp_path / "ran").exists()


def test_bad_value_names_its_line_and_blocks_no_repair(daemonrc, call):
    daemonrc.write_text("# depth\nCALLGRAPH=$DEPTH\n")

    with pytest.raises(UsageError, match=r"daemonrc:2: CALLGRAPH is '\$DEPTH'"):
        options()
    assert [call(opcontrol, word)[0] for word in ("--status", "--shutdown", "-c4")] == [0, 0, 0]
    assert daemonrc.read_text() == "# depth\nCALLGRAPH=4\n"


def test_what_was_never_set_is_left_to_the_site():
    assert options() == {"event": None, "image": None}


def test_reports_look_in_the_remembered_directory(call, monkeypatch, tmp_path):
    call(opcontrol, "--session-dir", "kept")
    call(opcontrol, "--stop", "--session-dir", "once")
    monkeypatch.delenv("OPCTL_SESSION_DIR")

    assert reading_directory(None) == str(tmp_path / "kept")


@pytest.mark.parametrize(
    "word", ["--init", "--kernel-range=1,2", "--buffer-size=9", "--cpu-buffer-size=0", "--xen=/x"]
)
def test_dead_option_gets_one_line(call, daemonrc, word):
    status, output, errors = call(opcontrol, word)

    assert (status, output, errors.count("\n"), daemonrc.exists()) == (0, "", 1, False)
    assert f"{word.partition('=')[0]} is ignored" in errors


@pytest.mark.parametrize(
    ("module", "line", "phrase"),
    [
        (opcontrol, "--setup", "no settings"),
        (opcontrol, "--stop --dump", "exclude each other"),
        (opcontrol, "--verbose", "beside --start"),
        (opcontrol, "--image=/a --separate=libs", "not a choice"),
        (opcontrol, "--callgraph=dwarf", "not a depth"),
        (opcontrol, "--save=../x", "not a session name"),
        (opcontrol, "--vmlinux=/a\nb", "line break"),
        (operf, "-g", "exactly one"),
        (operf, "-p 1 true", "exactly one"),
        (operf, "no-such-command", "command not found"),
        (ocount, "-s -C 0", "exactly one"),
        (ocount, "-t true", "-p or -r"),
        (ocount, "-c -p 1", "-s or -C"),
        (ocount, "-i 1s true", "not an interval"),
        (ocount, "-e cs:0:0:0 true", "nothing to count"),
    ],
)
def test_mistake_exits_with_1_and_changes_nothing(call, daemonrc, module, line, phrase):
    status, output, errors = call(module, *line.split(" "))

    assert (status, output, daemonrc.exists()) == (1, "", False)
    assert phrase in errors


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("L2_RQSTS:63", "L2_RQSTS:0x3f"),
        ("L2_RQSTS:miss:0:1", "L2_RQSTS:miss:u"),
        ("cycles:0x0:1:0", "cycles:0x0:k"),
        ("cycles:0:0", "cycles:0x0:u"),
        ("cycles:u", "cycles:u"),
        ("skl::L2_RQSTS", "skl::L2_RQSTS"),
    ],
)
def test_counted_event_has_no_count_field(spec, expected):
    assert ocount.translate(spec) == expected
