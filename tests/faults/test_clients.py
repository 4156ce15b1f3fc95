"""Clients that stall, flood or send junk get their share of the daemon, and no more."""

import contextlib
import os
import random
import select
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import opctl
from opcore import protocol
from opctld.server import limits
from opctld.server.commands import _COMMANDS
from opctld.server.fair_queue import FairQueue
from opctld.server.request import Request
from tests.support.checks import assert_balanced, wait_until
from tests.support.command import ALICE, BOB, as_user
from tests.support.programs import run
from tests.support.serving import Served, ask, reply_on

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as other users")
OPEN_TO_ALL = {"status", "counters", "recent", "dump", "resume"}


@pytest.fixture
def served(scratch):
    with Served(scratch / "socket") as server:
        yield server


def seconds_for(work, times):
    began = time.monotonic()
    for _ in range(times):
        work()
    return time.monotonic() - began


def test_rate_limit_allows_a_burst_then_its_rate_and_charges_for_cpu():
    limit = limits.RateLimit(rate=2, burst=4)
    allowed = 0
    while limit.ready_at <= 100:
        limit.charge(100)
        allowed += 1

    assert (allowed, limit.ready_at) == (4, 100.5)
    limit.charge(100.5, cpu_seconds=3)
    assert limit.ready_at == pytest.approx(100.5 + 3 / limits.CPU_SHARE)


def test_users_limits_are_forgotten_only_when_nothing_is_owed():
    users = limits.LimitsByUser()
    for uid in range(5000):
        users[uid].dumps.charge(0, cpu_seconds=100 * (uid == 7))

    users.forget_idle({3}, now=60)

    assert users.keys() == {3, 7}


def test_fair_queue_alternates_between_users():
    queue, order = FairQueue(), []
    for uid in (ALICE, ALICE, ALICE, BOB, BOB):
        queue.add(uid, Request(dict), limits.RateLimit(1, 1), lambda _, uid=uid: order.append(uid))
    for _ in range(5):
        queue.advance()
        queue.advance()
        queue.finish()

    assert order == [ALICE, BOB, ALICE, BOB, ALICE]


@needs_root
@pytest.mark.parametrize(
    ("command", "rate", "burst", "extra"),
    [
        ("counters", limits.REQUEST_RATE, limits.REQUEST_BURST, 1000),
        ("dump", limits.DUMP_RATE, limits.DUMP_BURST, 2),
        ("recent", limits.RECENT_RATE, limits.RECENT_BURST, 10),
    ],
)
def test_flood_is_answered_at_the_users_rate_over_all_connections(
    served, command, rate, burst, extra
):
    connections = [served.connect(ALICE) for _ in range(4)]

    def call():
        assert "result" in ask(random.choice(connections), command)

    assert seconds_for(call, burst + extra) >= 0.99 * extra / rate


@needs_root
def test_user_over_their_cpu_share_holds_up_neither_others_nor_administrators(served):
    def costly(_):
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass
        return {}

    served.profiler.counters = costly
    alice = served.connect(ALICE)
    with mock.patch.object(limits, "CPU_SHARE", 1e-6):
        ask(alice, "counters")
        assert "result" in ask(served.connect(), "status")
    alice.sendall(protocol.encode({"command": "status"}))

    for uid in (BOB, 0):
        assert "result" in ask(served.connect(uid), "dump")
    with pytest.raises(TimeoutError):
        reply_on(alice, seconds=0.2)


@needs_root
def test_administrator_waits_for_one_dump_of_others_at_most(served):
    disk, order = threading.Event(), []

    def dump(is_wanted, owner):
        order.append("user" if is_wanted else "administrator")
        disk.wait()
        return 0

    served.profiler.dump = dump
    connections = [served.connect(uid) for uid in [ALICE, BOB] * 4 + [0]]
    for connection in connections:
        connection.sendall(protocol.encode({"command": "dump"}))
        wait_until(lambda: order)
        ask(served.connect(), "status")  # By its answer, the dump has been read.
    disk.set()

    assert all("result" in reply_on(connection) for connection in connections)
    assert order == ["user", "administrator"] + ["user"] * 7


@needs_root
@pytest.mark.parametrize(
    ("uid", "room"), [(0, limits.MAX_WAITING), (BOB, limits.MAX_WAITING_A_USER)]
)
def test_commands_abandoned_in_a_hang_leave_room_for_status(served, uid, room):
    disk = threading.Event()
    served.profiler.dump = lambda *_: disk.wait()
    try:
        for _ in range(2 * room + 1):
            with served.connect(uid) as impatient:
                impatient.sendall(protocol.encode({"command": "dump"}))
            with served.connect(uid) as watchful:
                assert "result" in ask(watchful, "status")

        assert "too many commands" in ask(served.connect(uid), "dump")["error"]["message"]
    finally:
        disk.set()


@needs_root
def test_connecting_too_often_is_refused_for_that_user_alone(served):
    def is_refused():
        with served.connect(ALICE) as connection:
            return ask(connection, "status").get("error")

    with mock.patch.object(limits, "CONNECTION_RATE", 0.001):
        refusals = [is_refused() for _ in range(limits.CONNECTION_BURST + 1)]

    assert not any(refusals[:-1])
    assert "times a second" in refusals[-1]["message"]
    assert "result" in ask(served.connect(BOB), "status")


@needs_root
def test_users_who_take_every_connection_leave_the_administrators_theirs(served):
    for number in range(limits.MAX_CONNECTIONS):
        uid = ALICE + number // limits.MAX_CONNECTIONS_A_USER
        assert "result" in ask(served.connect(uid), "status")

    assert "too many" in ask(served.connect(ALICE - 1), "status")["error"]["message"]
    assert "result" in ask(served.connect(), "stop")


@needs_root
@pytest.mark.parametrize("command", sorted(_COMMANDS.keys() - OPEN_TO_ALL))
def test_ordinary_user_is_denied_every_other_command_whatever_they_claim(served, command):
    alice = served.connect(ALICE)

    for claims in ({}, {}, {"uid": 0, "is_admin": True}):
        assert ask(alice, command, **claims)["error"]["code"] == "denied"
    assert served.profiler.changes == []
    assert "result" in ask(alice, "status")


@pytest.mark.needs_perf
def test_ordinary_user_has_no_way_round_the_socket_to_stop_the_daemon(cli):
    daemon = cli.start()
    path = cli.client.status()["socket"]

    def is_forbidden(action, *arguments):
        try:
            action(*arguments)
        except PermissionError:
            return True
        return False

    attempts = [
        (os.kill, daemon.pid, signal.SIGTERM),
        (os.unlink, path),
        (os.open, cli.session_dir / "lock", os.O_RDONLY),
        (os.unlink, cli.session_dir / "state.json"),
    ]

    assert as_user(ALICE, lambda: [is_forbidden(*attempt) for attempt in attempts]) == [True] * 4
    assert cli.json("status")["state"] == "running"


def test_largest_request_is_read_and_one_byte_more_is_not(served):
    def padded(size):
        empty = len(protocol.encode({"command": "x" * 1000})) - protocol.PREFIX.size - 1000
        return ask(served.connect(), "x" * (size - empty))["error"]["message"]

    assert "unknown command" in padded(protocol.MAX_REQUEST_BYTES)
    assert "exceeds the limit" in padded(protocol.MAX_REQUEST_BYTES + 1)


def test_manual_states_the_limits_that_are_in_force():
    manual = (Path(__file__).parents[2] / "docs/reference/protocol.md").read_text()

    for words in (
        f"| A request | {protocol.MAX_REQUEST_BYTES // 2**10} KiB",
        f"| A reply | {protocol.MAX_REPLY_BYTES // 2**20} MiB",
        f"once begun | {limits.MESSAGE_SECONDS} s",
        f"{limits.MAX_CONNECTIONS} for everyone else, {limits.MAX_CONNECTIONS_A_USER} of them",
        f"| New connections | {limits.CONNECTION_RATE:,} | {limits.CONNECTION_BURST:,} |",
        f"| Requests | {limits.REQUEST_RATE:,} | {limits.REQUEST_BURST:,} |",
        f"`loan` and `outputs` together | {limits.READ_RATE} | {limits.READ_BURST:,} |",
        f"| `dump`, `pause` and `resume` together | {limits.DUMP_RATE} | {limits.DUMP_BURST} |",
        f"| `recent` | {limits.RECENT_RATE} | {limits.RECENT_BURST} |",
    ):
        assert words in manual


def test_pipelined_requests_are_refused_and_not_carried_out(served):
    connection = served.connect()
    connection.sendall(2 * protocol.encode({"command": "reset"}))

    assert "before the last one was answered" in reply_on(connection)["error"]["message"]
    assert connection.recv(1) == b""
    assert served.profiler.changes == []


@pytest.mark.parametrize("stalls_in", ["request", "reply"])
def test_stalled_client_is_disconnected(served, stalls_in):
    served.profiler.counters = lambda _: {"rows": "x" * 2**23}
    request = protocol.encode({"command": "counters"})
    connection = served.connect()
    with mock.patch("opctld.server.server.MESSAGE_SECONDS", 0.1):
        connection.sendall(request[:-1] if stalls_in == "request" else request)
        poller = select.poll()
        poller.register(connection, select.POLLHUP)

        assert poller.poll(60_000)
    with pytest.raises(EOFError):
        reply_on(connection)


@pytest.mark.needs_perf
def test_floods_of_every_kind_cost_a_real_daemon_no_sample(cli, scratch, spin):
    daemon = cli.start("--flush-interval", "1h")
    flags = scratch / "flags"
    flags.mkdir()
    os.chown(flags, ALICE, ALICE)
    path, done = cli.client.status()["socket"], flags / "done"
    descriptors = daemon.num_fds()
    globs = [f"/{'*a' * 20}{number}" for number in range(1000)]
    messages = [
        b"",
        b"\0\0",
        random.Random(0).randbytes(3000),
        protocol.encode({"command": "dump"}),
        protocol.encode({"command": "dump", "image": globs}),
        protocol.encode({"command": "counters", "image": globs}),
        protocol.encode({"command": "shutdown"}),
    ]

    def flood():
        (flags / "begun").touch()
        sent = 0
        while not done.exists():
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(1)
                connection.connect(path)
                connection.sendall(messages[sent % len(messages)])
            sent += 1
        return sent

    with ThreadPoolExecutor() as pool:
        flooding = pool.submit(as_user, ALICE, flood)
        try:
            wait_until(lambda: flooding.done() or (flags / "begun").exists())
            written = 0
            for _ in range(3):
                run(spin, 0.1)
                with opctl.Client(cli.session_dir) as newcomer:
                    written += newcomer.dump()
        finally:
            done.touch()
    cli("stop")

    samples = cli.json("status")["samples"]
    assert flooding.result() > limits.CONNECTION_BURST
    assert_balanced(samples)
    assert (samples["dropped"], samples["lost"]) == (0, 0)
    assert 0 < written <= samples["stored"] == cli.json("report")["total"]
    wait_until(lambda: daemon.num_fds() <= descriptors + limits.MAX_WAITING_A_USER)
