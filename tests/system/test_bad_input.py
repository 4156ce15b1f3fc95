"""Mistakes get one message with the cure, and change nothing."""

import socket
import struct
import subprocess
import time

import msgpack
import pytest

from opcore import protocol
from opctl.cli import COMMANDS
from tests.support.checks import assert_refused
from tests.support.command import OPCTL, Opctl
from tests.support.programs import run

pytestmark = pytest.mark.needs_perf


@pytest.fixture(scope="module")
def running(public, spin):
    cli = Opctl(public / "bad-input", spin)
    cli.start()
    run(spin, 0.1)
    cli("dump")
    (public / "bad.toml").write_text("frequncy = 1\n")
    yield cli
    cli.clean_up()


@pytest.fixture
def unharmed(running):
    def state():
        status = running.client.status()
        return status["pid"], status["state"], status["settings"], running.dumped("symbol")

    before = state()
    yield running
    assert state() == before


def framed(body):
    return struct.pack(">I", len(body)) + body


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["start", "--event", "cylces"], "did you mean cycles"),
        (["start", "--frequency", "9", "--event", "cpu-clock:x"], "NAME[:PERIOD]"),
        (["start", "--frequency", "fast"], "199"),
        (["start", "--frequency=-5"], "199"),
        (["start", "--flush-interval", "0"], "100ms"),
        (["start", "--image", "/usr/lib"], "'/usr/lib/*'"),
        (["start", "--image", ""], "give a path"),
        (["start", "--image", "/" + "x" * 70000], "over the limit"),
        (["start", "--config", "bad.toml"], "bad.toml:1: unknown setting 'frequncy'"),
        (["start", "--config", "absent.toml"], "No such file"),
        (["start", "--cpu", "9999"], "not online"),
        (["start", "--no-such-option"], "opctl start --help"),
        (["save", "../x"], "not a session name"),
        (["save", "a..b"], "not a session name"),
        (["save", "current"], "another name"),
        (["save"], "NAME"),
        (["dump", "--timeout", "0"], "above 0"),
        (["shutdwn"], "did you mean shutdown"),
    ],
)
def test_bad_usage(unharmed, public, arguments, phrase):
    assert_refused(unharmed.attempt(*arguments, cwd=public), 2, phrase)


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"GET / HTTP/1.0\r\n\r\n", "exceeds the limit"),
        (struct.pack(">I", protocol.MAX_REQUEST_BYTES + 1), "exceeds the limit"),
        (framed(b""), "not valid msgpack"),
        (framed(b"\xc1"), "not valid msgpack"),
        (framed(b"\xdd\xff\xff\xff\xff"), "not valid msgpack"),
        (framed(b"\x91" * 5000), "not valid msgpack"),
        (framed(b"\x81\xa1a" + b"\x91" * 500 + b"\x01"), "nested too deeply"),
        (framed(msgpack.packb([1])), "not a map"),
        (framed(msgpack.packb({"version": 2, "command": "stop"})), "protocol version 2"),
        (protocol.encode({"command": ["stop"]}), "unknown command"),
        (protocol.encode({"command": "stop", "now": True}), "takes no 'now'"),
        (protocol.encode({"command": "start", "options": [1]}), "must be a map"),
        (protocol.encode({"command": "start", "options": {"cpu": {"a": None}}}), "cpu: "),
        (protocol.encode({"command": "start", "config": {"x": 1}}), "unknown setting"),
        (protocol.encode({"command": "dump", "image": [1]}), "paths"),
        (protocol.encode({"command": "save", "name": "../x"}), "not a session name"),
    ],
)
def test_bad_message(unharmed, data, phrase):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(unharmed.client.status()["socket"])
        connection.sendall(data)
        reply = protocol.receive(connection, protocol.MAX_REPLY_BYTES, time.monotonic() + 60)

    assert phrase in reply["error"]["message"]
    assert reply["error"]["hint"]


def test_stalled_client_holds_up_nobody(unharmed):
    with socket.socket(socket.AF_UNIX) as stalled:
        stalled.connect(unharmed.client.status()["socket"])
        stalled.sendall(protocol.encode({"command": "stop"})[:-1])

        assert unharmed.json("status")["state"] == "running"


@pytest.mark.parametrize("directory", ["/proc/opctl", "/dev/null/x", "/etc/passwd"])
def test_directory_that_cannot_be_written(spin, directory):
    assert_refused(Opctl(directory).attempt("start", "--image", spin), 1, directory)


@pytest.mark.parametrize("command", ["report", "sessions", "verify"])
def test_reading_a_directory_that_is_not_there(cli, command):
    assert_refused(cli.attempt(command), 1, "no session directory", "opctl start")


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert run(OPCTL, command, "--help").startswith(f"usage: opctl {command}")


def test_closed_pipe_and_empty_environment(running):
    line = [OPCTL, "report", "-l", "--session-dir", running.session_dir]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env={}) as report:
        report.stdout.close()
        assert report.stderr.read() == b""
    assert report.returncode == 0
