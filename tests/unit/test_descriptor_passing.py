"""A store read through the daemon equals the user's part of it, whatever happens meanwhile."""

import fcntl
import os
import select
import socket
import threading
import time
from unittest import mock

import pytest

import opctl
from opanalysis.load.inventory import list_sessions
from opanalysis.load.verification import verify
from opcore import protocol
from opcore.store import access, blocks, kept, owned, samplefile, served
from opcore.store.descriptor_passing import descriptor_client_for
from opcore.store.journal import Journal
from opcore.store.samplefile import SampleFile
from opcore.store.user_view import journal_of
from opctld.maintenance.tiers import DAY_NS as DAY
from opctld.server import limits
from tests.support.checks import wait_until
from tests.support.command import ALICE
from tests.support.entries import entry_of
from tests.support.maintenance import maintain
from tests.support.serving import Served, ask
from tests.support.stores import MINUTE, NOON, counts, stacks, writing

ME, OTHER = os.geteuid(), os.geteuid() + 1
FUNCTIONS = [(0, 16, "work")]


@pytest.fixture
def store(scratch):
    """Readers take it for one that they may not open. The daemon's side has it open already."""
    path, plain = str(scratch / "store"), access.open_for_reading

    def open_for_reading(folder):
        return served.open_served(folder) if folder == path else plain(folder)

    with (
        writing(path) as store,
        Served(scratch / "socket", store.root) as store.server,
        mock.patch("opcore.locations.socket_candidates", return_value=[store.server.path]),
        mock.patch.object(access, "open_for_reading", open_for_reading),
    ):
        store.path = path
        store.begin(filters={"image": ["/secret"]})
        yield store
        descriptor_client_for(path).connect().close()


def many(number, owner=ME, **key):
    series = {}
    for index in range(number):
        series |= counts(f"/bin/p{index}", {1: 1}, owner=owner, **key)
    return series


def load_with_interruption(store, interruption):
    """It comes after the journal and the first batch of files have been fetched."""
    pending, read = [interruption], SampleFile.read

    def interrupted(*arguments):
        if pending:
            pending.pop()()
        return read(*arguments)

    with mock.patch.object(SampleFile, "read", interrupted):
        profile = opctl.load(store.path)
    assert not pending
    return profile


def fetch(connection, command, **arguments):
    descriptors = []
    connection.sendall(protocol.encode({"command": command, **arguments}))
    reply = protocol.receive(
        connection, protocol.MAX_REPLY_BYTES, time.monotonic() + 60, descriptors
    )
    return reply, descriptors


def handle_on(connection):
    return ask(connection, "session", name="current")["result"]["handle"]


def test_journal_keeps_only_what_is_the_owners():
    def flush(time_ns, owners, **counters):
        counters["stored"] = sum(owners.values())
        return entry_of("flush", {"counters": counters, "owners": owners}, time_ns)

    on = {"host": "n1", "events": [], "filter": {"image": ["/secret"]}, "later": "/secret"}
    tombstone = {"before_ns": 1, "sequence": 1, "samples": 2}
    entries = [
        entry_of("on", on, 1),
        flush(2, {"8": 50}, filtered_image=9),
        flush(3, {"8": 50}),
        flush(4, {"7": 5, "8": 50}, lost=30),
        entry_of("counts", {"rows": [{"app": "/secret"}]}, 5),
        entry_of("of-a-later-opctl", {"app": "/secret"}, 5),
        entry_of("expire", tombstone | {"owner": 8}, 6),
        entry_of("expire", tombstone | {"owner": 7}, 6),
        entry_of("off", {"cause": "paused", "job": "secret"}, 7),
    ]

    shown = journal_of(Journal(entries, committed=3), 7)
    assert (shown.entries, shown.committed) == (
        [
            entry_of("on", {"host": "n1", "events": [], "filter": {}, "owner": 7}, 1),
            entry_of("flush", {"counters": {}}, 3),
            entry_of("flush", {"counters": {"stored": 5, "lossy_flushes": 1}}, 4),
            entry_of("expire", tombstone | {"owner": 7}, 6),
            entry_of("off", {"cause": "paused"}, 7),
        ],
        3,
    )


def test_users_accounting_balances_after_compaction_and_expiry(store):
    for minute in (0, 1, 2, 3000, 3001, 3002):
        start = NOON + minute * MINUTE
        series = many(2, start=start) | many(5, OTHER, start=start) | many(1, None, start=start)
        store.flush(series, at=start + MINUTE // 2, filtered_idle=77)

    maintain(store, NOON + 4 * DAY, retention="3d")

    profile = opctl.load(store.path)
    assert (profile.total, {series.owner for series in profile.series}) == (6, {ME})
    assert +profile.coverage.counters == {"stored": 12, "expired": 6}
    assert [session.samples for session in list_sessions(store.path)] == [6]
    assert verify(store.path).problems == []


def test_flush_in_mid_read_is_left_out_whole(store):
    store.flush(many(70))

    profile = load_with_interruption(store, lambda: store.flush(many(80)))

    assert (profile.total, profile.warnings) == (70, [])
    assert opctl.load(store.path).total == 150


def test_compaction_in_mid_read_loses_and_doubles_nothing(store):
    caller, leaf = (store.image(path, FUNCTIONS, path[1] * 40) for path in ("/a", "/b"))
    for start in (NOON, NOON + MINUTE):
        called = stacks({((caller, 1), (leaf, 2)): 1}, owner=ME, start=start)
        store.flush(many(70, start=start) | called, at=start + MINUTE // 2)

    profile = load_with_interruption(store, lambda: maintain(store, NOON + 2 * DAY))

    assert (profile.total, profile.warnings) == (142, [])
    assert {series.duration_ns for series in profile.series} == {MINUTE, 60 * MINUTE}


def test_symbols_of_a_caller_are_found_again_after_its_block_has_moved(store):
    caller, leaf = (store.image(path, [(0, 16, path)], path[1] * 40) for path in ("/a", "/b"))
    store.flush(counts(leaf, {3: 1}, owner=ME))
    store.flush(stacks({((caller, 1), (leaf, 2)): 1}, owner=ME))
    with access.open_for_reading(store.path) as root:
        table = kept.load(root, caller.symbols)

        maintain(store, NOON + 2 * DAY)

        assert kept.load(root, caller.symbols) == table == kept.load(store.root, caller.symbols)


def test_expiry_in_mid_read_is_no_damage(store):
    store.flush(many(70))

    profile = load_with_interruption(store, lambda: maintain(store, NOON + 9 * DAY, retention="1d"))

    assert (profile.total, profile.warnings) == (protocol.MAX_DESCRIPTORS, [])


def test_reader_keeps_to_its_session_across_a_save(store):
    store.flush(many(70))

    def save():
        owned.save_current(store.root, "saved")
        store.writer.forget_session()
        store.flush(many(70) | many(70, pid=1))

    assert load_with_interruption(store, save).total == 70


def test_reset_in_mid_read_gives_the_new_session_and_no_mixture(store):
    store.flush(many(70))

    def reset():
        owned.discard_current(store.root)
        store.writer.forget_session()
        store.flush(many(50))

    assert load_with_interruption(store, reset).total == 50


def test_file_that_cannot_be_opened_costs_only_itself(store):
    store.flush(many(5))
    path = f"{store.path}/samples/current/{ME}/{samplefile.file_name(samplefile.Image('/bin/p2'))}"
    os.unlink(path)
    os.mkdir(path)

    profile = opctl.load(store.path)

    assert (profile.total, len(profile.warnings)) == (4, 1)


def test_descriptors_are_read_only_and_of_the_users_own_files(store):
    store.flush(many(1) | many(2, OTHER))
    mine, theirs = (samplefile.file_name(samplefile.Image(f"/bin/p{n}")) for n in (0, 1))
    connection = store.server.connect()
    handle = handle_on(connection)

    reply, (descriptor,) = fetch(connection, "open", handle=handle, files=[mine, theirs])

    assert reply["result"] == {"files": [mine]}
    assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    assert os.path.samefile(descriptor, f"{store.path}/samples/current/{ME}/{mine}")
    os.close(descriptor)
    for names in ([f"../{OTHER}/{theirs}"], ["../journal"], [7], mine, [mine] * 33, None):
        assert ask(connection, "open", handle=handle, files=names)["error"]["code"] == "protocol"
    for name in ("..", "../samples/current", "absent", "\0"):
        assert ask(connection, "session", name=name)["error"]["code"] == "gone"
    assert ask(connection, "files", handle=handle, after="", uid=OTHER)["error"]


def test_kept_file_is_passed_only_as_symbols_that_a_true_block_of_the_user_refers_to(store):
    secret = store.image("/secret", [(0, 16, "secret")], "c" * 40)
    binary = kept.store(store.root, lambda: [kept.compress(b"code")])
    own = store.image("/own", FUNCTIONS)._replace(binary=binary)
    store.flush(counts(own, {1: 1}, owner=ME) | counts(secret, {1: 1}, owner=OTHER))
    # A JIT's names are the user's to choose, and may be stored as they are.
    forged = samplefile.encode_start(secret, 0)[blocks.PREAMBLE_SIZE :]
    with (
        open(f"{store.path}/samples/current/{ME}/{samplefile.file_name(own)}", "ab") as file,
        mock.patch.object(blocks._codecs, "compressor", mock.Mock(compress=lambda raw: raw)),
    ):
        block = samplefile.encode_names(1, (1, 1), {1: os.fsdecode(forged)})
        forged_at = file.tell() + block.index(forged)
        file.write(block)
    connection = store.server.connect()
    handle = handle_on(connection)

    def claim(image, digest, position=blocks.PREAMBLE_SIZE):
        place = {"file": samplefile.file_name(image), "position": position}
        reply, descriptors = fetch(connection, "symbols", handle=handle, digest=digest, **place)
        for descriptor in descriptors:
            os.close(descriptor)
        return reply.get("error"), len(descriptors)

    assert claim(own, own.symbols) == (None, 1)
    refusal = claim(own, "0" * 64)
    assert (refusal[0]["code"], refusal[1]) == ("denied", 0)
    assert claim(own, secret.symbols) == claim(secret, secret.symbols) == refusal
    assert claim(own, secret.symbols, forged_at) == claim(own, binary) == refusal


@pytest.mark.skipif(ME != 0, reason="only root can connect as other users")
def test_descriptors_that_are_never_taken_keep_their_connections_counted(store):
    store.flush(many(1, ALICE))
    name = samplefile.file_name(samplefile.Image("/bin/p0"))
    hoarders = [store.server.connect(ALICE) for _ in range(limits.MAX_CONNECTIONS_A_USER)]
    for connection in hoarders:
        request = {"command": "open", "handle": handle_on(connection), "files": [name]}
        connection.sendall(protocol.encode(request))
        size = len(connection.recv(4096, socket.MSG_PEEK))
        connection.sendall(protocol.encode(request))
        poller = select.poll()
        poller.register(connection, select.POLLHUP)
        assert poller.poll(60_000)

    assert "too many" in ask(store.server.connect(ALICE), "status")["error"]["message"]
    connection.recv(size)
    assert b"before the last one was answered" in connection.recv(4096)
    wait_until(lambda: "result" in ask(store.server.connect(ALICE), "status"))


def test_reader_gets_its_answers_while_the_control_thread_hangs(store):
    store.flush(many(3))
    hangs, disk = threading.Event(), threading.Event()
    store.server.profiler.dump = lambda *_: hangs.set() or disk.wait()
    store.server.connect().sendall(protocol.encode({"command": "dump"}))
    try:
        assert hangs.wait(60)
        assert opctl.load(store.path).total == 3
    finally:
        disk.set()
