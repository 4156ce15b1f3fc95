"""The real drain, fed with made-up records."""

import pytest

from opcollect.drain.files import Kind
from opcollect.drain.processes import Wanted
from tests.support import replay
from tests.support.replay import (
    KERNEL,
    PERIOD,
    SECOND,
    Machine,
    comm,
    execute,
    fork,
    launch,
    leave,
    lost,
    mmap,
    sample,
    snapshot,
)

TEXT = 0xFFFFFFFF81000000
UNKNOWN = "[unknown]"


@pytest.fixture
def machine():
    machine = Machine()
    machine.drain.kernel.map(Kind.KERNEL, b"[kernel]", 1, 0, TEXT, TEXT + 0x10000)
    return machine


@pytest.mark.parametrize("position", range(8192 - 160, 8192 + 8, 8))
def test_record_split_by_the_end_of_the_ring_is_read_whole(position):
    machine = Machine(size=8192, position=position)
    machine.processes[0].write(launch(1, 7, "/bin/app"))
    machine.samples[0].write(*(sample(10 + i, 7, 0x1234) for i in range(6)))

    assert machine.counts() == {("/bin/app", "/bin/app", 0x234): 6}
    assert machine.samples[0].unread == machine.processes[0].unread == 0


def test_offset_is_into_the_file_not_the_mapping(machine):
    machine.processes[0].write(launch(1, 7, "/app"), mmap(3, 7, 0x9000, 0x100, "/lib", offset=0x50))
    machine.samples[0].write(sample(10, 7, 0x9008))

    assert machine.counts() == {("/app", "/lib", 0x58): 1}


@pytest.mark.parametrize("has_exit_record", [True, False])
def test_reused_pid_inherits_nothing(machine, has_exit_record):
    machine.filter("/old")
    machine.processes[0].write(launch(1, 1, "/init", 0x5000), launch(3, 7, "/old"))
    machine.processes[0].write(*[leave(20, 7)] * has_exit_record, fork(30, 7, 1))
    machine.samples[0].write(sample(10, 7, 0x1010), sample(40, 7, 0x1010), sample(41, 7, 0x5020))

    assert machine.counts() == {("/old", "/old", 0x10): 1}
    assert machine.counters()["filtered_image"] == 2


def test_reused_pid_is_another_process(machine):
    machine.drain.samples.configure(separate=["process"])
    machine.processes[0].write(launch(1, 1, "/sh"), fork(5, 7, 1), leave(20, 7), fork(30, 7, 1))
    machine.samples[0].write(sample(10, 7, 0x1000), sample(40, 7, 0x1000))

    assert {(s.pid, s.started_at) for s in machine.series(SECOND)} == {(7, 5), (7, 30)}


def test_sample_read_before_its_exec_and_mmap_resolves_at_its_own_time(machine):
    machine.samples[0].write(sample(5, 7, 0x1001), sample(25, 7, 0x1002), sample(35, 7, 0x8003))
    machine.processes[0].write(launch(1, 7, "/sh"), mmap(30, 7, 0x8000, 0x1000, "/lib"))
    machine.processes[1].write(launch(20, 7, "/app"))

    assert machine.counts() == {
        ("/sh", "/sh", 1): 1,
        ("/app", "/app", 2): 1,
        ("/app", "/lib", 3): 1,
    }


def test_record_newer_than_the_pass_waits_for_the_one_that_caused_it(machine):
    machine.processes[1].write(mmap(21, 7, 0x1000, 0x1000, "/app"))
    machine.drain.drain(15)
    machine.processes[0].write(execute(20, 7))
    machine.samples[0].write(sample(30, 7, 0x1002))

    assert machine.counts() == {("/app", "/app", 2): 1}


def test_sample_in_the_middle_of_an_exec_waits_for_its_program(machine):
    machine.processes[0].write(execute(SECOND, 7))
    machine.samples[0].write(sample(SECOND + 1, 7, TEXT + 5, mode=KERNEL))
    machine.drain.drain(SECOND + 2, is_final=False)
    machine.processes[0].write(mmap(SECOND + 3, 7, 0x1000, 0x1000, "/app"))

    assert machine.counts(SECOND + 4) == {("/app", "[kernel]", 5): 1}


@pytest.mark.parametrize(("quarters", "waits"), [(2, True), (3, False)])
def test_sample_waits_only_while_its_ring_has_room(machine, quarters, waits):
    ring, one = machine.samples[0], sample(SECOND + 1, 7, TEXT + 5, mode=KERNEL)
    machine.processes[0].write(execute(SECOND, 7))
    ring.write(*[one] * (ring.size * quarters // 4 // len(one)))

    machine.drain.drain(SECOND + 2, is_final=False)

    assert bool(ring.unread) == waits


@pytest.mark.parametrize("is_selected", [True, False])
def test_only_a_selected_process_holds_up_its_ring_for_a_rank(machine, is_selected):
    machine.drain.samples.configure(separate=["rank"])
    machine.drain.processes.filter_by_pid(True)
    machine.processes[0].write(launch(SECOND, 7, "/app"))
    machine.drain.track(SECOND + 2)
    if is_selected:
        machine.drain.processes.select(7)
    machine.samples[0].write(sample(SECOND + 3, 7, 0x1002))

    machine.drain.drain(SECOND + 4, is_final=False)

    assert bool(machine.samples[0].unread) == is_selected


def test_samples_after_the_exit_record_stay_the_programs(machine):
    machine.processes[0].write(launch(1, 7, "/app"), leave(10, 7))
    machine.drain.drain(11)
    machine.samples[0].write(sample(12, 7, TEXT + 5, mode=KERNEL))

    assert machine.counts() == {("/app", "[kernel]", 5): 1}


def test_threads_and_renames_change_nothing(machine):
    machine.processes[0].write(launch(1, 7, "/app"), fork(5, 7, 7, tid=8))
    machine.processes[0].write(comm(6, 7, is_exec=False), leave(7, 7, tid=8))
    machine.drain.drain(5 * SECOND)
    machine.samples[0].write(sample(5 * SECOND + 1, 7, 0x1001, tid=9))

    assert machine.counts(6 * SECOND) == {("/app", "/app", 1): 1}


def test_repeated_mappings_change_nothing_and_an_overlap_splits(machine):
    machine.processes[0].write(launch(1, 7, "/app"))
    machine.processes[0].write(*(mmap(10 + i, 7, 0x10000, 0x3000, "/a") for i in range(56)))
    machine.processes[0].write(mmap(100, 7, 0x11000, 0x1000, "/b"))
    machine.samples[0].write(sample(30, 7, 0x11001))
    machine.samples[0].write(*(sample(200, 7, address) for address in (0x10002, 0x11002, 0x12002)))

    expected = [("/a", 0x1001), ("/a", 2), ("/b", 2), ("/a", 0x2002)]
    assert machine.counts() == {("/app", *place): 1 for place in expected}


def test_anonymous_code_over_an_unloaded_library_is_not_the_library(machine):
    machine.processes[0].write(launch(1, 7, "/app"), mmap(3, 7, 0x8000, 0x1000, "/lib"))
    machine.processes[0].write(mmap(10, 7, 0x8000, 0x1000, "//anon"))
    machine.samples[0].write(sample(20, 7, 0x8004), sample(21, 7, 0x20000))

    assert machine.counts() == {("/app", "[anon]", 0x8004): 1, ("/app", UNKNOWN, 0x20000): 1}
    assert machine.counters()["unknown_no_mapping"] == 1


def test_another_listeners_build_id_bit_is_ignored(machine):
    machine.processes[0].write(execute(1, 7), mmap(2, 7, 0x1000, 1, "/app", inode=42, misc=1 << 14))
    machine.samples[0].write(sample(10, 7, 0x1000))
    machine.drain.drain(SECOND)

    assert [source.inode for source in machine.drain.unresolved.take_new()] == [42]


def test_only_the_idle_loop_of_pid_zero_is_filtered(machine):
    machine.drain.kernel.set_idle_loop([(TEXT + 0x100, TEXT + 0x200)])
    machine.processes[0].write(launch(1, 7, "/app"))
    for pid, offset in ((0, 0x180), (0, 0x200), (7, 0x180)):
        machine.samples[0].write(sample(10, pid, TEXT + offset, mode=KERNEL))

    assert machine.counts() == {("[kernel]", "[kernel]", 0x200): 1, ("/app", "[kernel]", 0x180): 1}
    assert machine.counters()["filtered_idle"] == 1


def test_unknown_kernel_address_is_not_stored(machine):
    machine.samples[0].write(sample(10, 0, 0xFFFFFFFFC0001234, mode=KERNEL))
    machine.processes[0].write(launch(1, 7, "/app"))
    machine.samples[0].write(sample(11, 7, TEXT + 5))  # User mode, by skid.

    assert machine.counts() == {("[kernel]", "[kernel]", 0): 1, ("/app", UNKNOWN, 0): 1}


def test_bpf_program_is_named_only_while_it_is_loaded(machine):
    start = 0xFFFFFFFFC0000000
    machine.processes[0].write(replay.ksymbol(10, start, 0x40, "bpf_prog_a"))
    machine.processes[0].write(replay.ksymbol(20, start, 0x40, "bpf_prog_a", unregister=True))
    machine.samples[0].write(*(sample(time, 0, start + 8, mode=KERNEL) for time in (5, 15, 25)))

    assert machine.counts() == {("[kernel]", "bpf_prog_a", 8): 1, ("[kernel]", "[kernel]", 0): 2}


def test_guest_addresses_are_never_looked_up_in_the_hosts_maps(machine):
    machine.processes[0].write(launch(1, 7, "/qemu"))
    machine.samples[0].write(sample(10, 7, 0x1004, mode=replay.GUEST_USER))
    machine.samples[0].write(sample(11, 7, TEXT + 4, mode=replay.GUEST_KERNEL))

    found = {(s.image, s.in_guest, s.pid) for s in machine.series(SECOND)}
    assert found == {("[guest-user]", True, 7), ("[guest-kernel]", True, 7)}


@pytest.mark.parametrize(
    ("listed", "kept"),
    [
        ("[guest-kernel]", {("[guest-kernel]", 7), ("[guest-kernel]", 8)}),
        ("[guest-user:8]", {("[guest-user]", 8)}),
        ("[hypervisor]", {("[hypervisor]", None)}),
        ("/vm7", {("[guest-kernel]", 7), ("[guest-user]", 7), ("[hypervisor]", None)}),
    ],
)
def test_image_filter_selects_guests(machine, listed, kept):
    machine.filter(listed)
    for pid in (7, 8):
        machine.processes[0].write(launch(pid * 2, pid, f"/vm{pid}"))
        for mode in (replay.GUEST_KERNEL, replay.GUEST_USER, replay.HYPERVISOR):
            machine.samples[0].write(sample(100, pid, 0x1000, mode=mode))

    assert {(series.image, series.pid) for series in machine.series(SECOND)} == kept


def test_running_totals_outlast_flushes_and_stay_bounded(machine):
    machine.processes[0].write(launch(1, 1, "/app"))
    for pid in range(2, 20002):
        time = pid * SECOND // 1000
        machine.processes[0].write(fork(time, pid, 1), leave(time + 9, pid))
        machine.samples[0].write(sample(time + 5, pid, 0x1000))
        if pid % 100 == 1:
            machine.series(time + 10)

    ((app, *_, samples, events, _),) = machine.drain.samples.by_app.read()

    assert (app, samples, events) == (b"/app", 20000, 20000 * PERIOD)
    assert machine.drain.samples.by_process.read(pids={20001})[0][6] == 1
    assert machine.drain.samples.by_process.count < 10000


@pytest.mark.parametrize(
    ("listed", "dependents", "kept"),
    [
        ("/app", "none", {"/app /app", "/app [anon]"}),
        ("/app", "lib", {"/app /app", "/app [anon]", "/app /lib"}),
        ("/app", "kernel", {"/app /app", "/app [anon]", "/app /lib", "/app [kernel]"}),
        ("/lib", "kernel", {"/app /lib", "/other /lib"}),
        ("[kernel]", "none", {"/app [kernel]", "/other [kernel]"}),
        ("/oth*", "none", {"/other /other", "/other [anon]"}),
    ],
)
def test_image_filter_and_dependents(machine, listed, dependents, kept):
    machine.filter(listed)
    machine.drain.samples.configure(dependents=dependents)
    for pid, program in ((7, "/app"), (8, "/other")):
        machine.processes[pid % 2].write(launch(1, pid, program), mmap(3, pid, 0x8000, 16, "/lib"))
        machine.processes[pid % 2].write(mmap(4, pid, 0x9000, 16, "//anon"))
        machine.samples[0].write(
            *(sample(10, pid, address) for address in (0x1000, 0x8000, 0x9000))
        )
        machine.samples[0].write(sample(10, pid, TEXT, mode=KERNEL))

    assert {f"{app} {image}" for app, image, _ in machine.counts()} == kept
    assert machine.counters() == {
        "received": 8,
        "accepted": len(kept),
        "filtered_image": 8 - len(kept),
    }


def test_lost_samples_are_counted(machine):
    machine.samples[0].write(lost(10, 1234))
    machine.samples[1].write(replay.record(13, 0, (56).to_bytes(8, "little") + bytes(16)))
    machine.drain.drain(SECOND)

    assert machine.counters() == {"lost": 1234, "lost_by_hardware": 56}


@pytest.mark.parametrize(
    ("pid", "ms_apart", "counted"),
    [(7, 4, 9), (7, 200, 0), (0, 4, 0), (8, 4, 0)],
    ids=["at every tick", "now and then", "an idle CPU", "a filtered program"],
)
def test_throttling_is_counted_where_it_costs_kept_samples(machine, pid, ms_apart, counted):
    machine.filter("/app", "[kernel]")
    machine.processes[0].write(launch(1, 7, "/app"), launch(3, 8, "/other"))
    for number in range(10):
        time = SECOND + number * ms_apart * 10**6
        mode = replay.USER if pid else replay.KERNEL
        machine.samples[0].write(sample(time, pid, 0x1000, mode=mode), replay.throttle(time + 1))
    machine.drain.drain(10 * SECOND)

    assert machine.drain.counters()["throttles"] == counted


def test_after_lost_process_records_addresses_are_unknown_until_proc_is_read(machine):
    machine.processes[0].write(launch(1, 7, "/app"), comm(10, 7, is_exec=False), lost(50, 3))
    machine.samples[0].write(sample(5, 7, 0x1001), sample(30, 7, 0x1002), sample(60, 7, 0x1003))
    machine.drain.track(70)
    assert machine.drain.processes.take_wanted() == [(7, Wanted.MAPS | Wanted.OWNER)]
    machine.drain.adopt(snapshot(70, 7, "/next"))
    machine.samples[0].write(sample(80, 7, 0x1004))

    assert machine.counts() == {
        ("/app", "/app", 1): 1,
        (UNKNOWN, UNKNOWN, 0x1002): 1,
        (UNKNOWN, UNKNOWN, 0x1003): 1,
        ("/next", "/next", 4): 1,
    }
    assert machine.counters()["unknown_records_lost"] == 2


def test_samples_that_a_loss_hides_from_the_filter_are_dropped_not_filtered(machine):
    machine.filter("/app")
    machine.processes[0].write(launch(1, 7, "/sh"), lost(50, 3))
    machine.samples[0].write(sample(30, 7, 0x1000), sample(30, 8, 0x1000))

    assert machine.counts() == {}
    assert machine.counters() == {
        "received": 2,
        "dropped_records_lost": 2,
        "lost_process_records": 3,
    }


def test_child_of_a_task_outside_the_pid_namespace_inherits_no_outsiders_maps(machine):
    machine.processes[0].write(launch(1, 0, "/outsider"), fork(10, 7, 0))
    machine.samples[0].write(sample(20, 7, 0x1001))

    assert machine.counts() == {(UNKNOWN, UNKNOWN, 0x1001): 1}
    assert machine.drain.processes.take_wanted() == [(7, Wanted.MAPS)]


def test_full_process_ring_is_stale_before_the_kernel_reports_its_loss():
    machine = Machine(size=8192)
    machine.processes[0].write(launch(1, 7, "/app"), *[comm(10, 7, is_exec=False)] * 190)
    machine.samples[0].write(sample(20, 7, 0x1001))

    assert machine.counts() == {(UNKNOWN, UNKNOWN, 0x1001): 1}


def test_snapshot_of_a_program_that_has_since_been_replaced_is_ignored(machine):
    machine.processes[0].write(launch(11, 7, "/new"))
    machine.drain.track(20)
    machine.drain.adopt(snapshot(10, 7, "/old"))
    machine.samples[0].write(sample(30, 7, 0x1001))

    assert machine.counts() == {("/new", "/new", 1): 1}


def test_owner_follows_uid_changes_and_is_otherwise_unknown(machine):
    machine.drain.adopt(snapshot(1, 1, "/sshd"))
    machine.processes[0].write(fork(10, 7, 1), launch(30, 7, "/app"), launch(40, 9, "/stray"))
    machine.drain.sideband.replay_owner_change(20, 7, 1000, 1000)
    machine.processes[0].write(execute(50, 7), mmap(52, 7, 0x1000, 0x1000, "/passwd"))
    machine.drain.sideband.replay_owner_change(51, 7, 1000, 0)
    machine.samples[0].write(*(sample(time, 7, 0x1000) for time in (15, 25, 35, 55)))
    machine.samples[0].write(sample(56, 9, 0x1000))

    owners = {(s.image, s.owner) for s in machine.series(SECOND)}
    assert owners == {
        ("/sshd", 0),
        ("/sshd", 1000),
        ("/app", 1000),
        ("/passwd", 0),
        ("/stray", None),
    }


def test_without_the_connector_a_changed_owner_holds_only_from_when_it_was_read(machine):
    machine.drain.processes.gets_owner_changes = False
    machine.drain.adopt(snapshot(1, 1, "/sshd"))
    machine.processes[0].write(fork(10, 7, 1))
    machine.drain.track(20)
    machine.drain.processes.confirm_owner(7, 20, 1000, 1000, 0)
    machine.samples[0].write(sample(15, 7, 0x1001), sample(25, 7, 0x1002))

    owners = {s.owner: s.histogram.items()[0][0] for s in machine.series(SECOND)}
    assert owners == {None: 1, 1000: 2}


def test_largest_pid_and_sums_beyond_32_bits_survive():
    machine = Machine(period=0, has_cgroup=True)
    machine.drain.samples.configure(separate=["thread", "cpu"])
    machine.processes[0].write(launch(1, 4194303, "/app"), replay.new_cgroup(3, 99, "/job_1"))
    machine.samples[1].write(*[sample(10, 4194303, 0x1000, extras=(1 << 40, 99))] * 3)

    (series,) = machine.series(SECOND)
    assert (series.pid, series.tid, series.cpu, series.cgroup) == (4194303, 4194303, 1, 99)
    assert series.histogram.items() == [(0, 3, 3 << 40)]
    assert machine.drain.sideband.take_new_cgroups() == {99: b"/job_1"}


def test_samples_fall_into_the_slice_of_their_own_time(machine):
    machine.drain.samples.configure(slice_ns=SECOND)
    machine.processes[0].write(launch(1, 7, "/app"))
    machine.samples[0].write(*(sample(t, 7, 0x1000) for t in (SECOND - 1, SECOND, SECOND - 2)))

    slices = {s.slice_start_ns: s.histogram.events for s in machine.series(SECOND + 1)}
    assert slices == {0: 2 * PERIOD, SECOND: PERIOD}


def test_each_mapping_of_one_inode_can_be_another_build(machine):
    machine.processes[0].write(launch(1, 7, "/app"), launch(20, 8, "/app"))
    machine.samples[0].write(sample(10, 7, 0x1001), sample(30, 8, 0x1002))
    machine.drain.drain(40)
    ((first, second),) = machine.drain.unresolved.take_new().values()
    machine.names |= {100: "v1", 101: "v2"}
    machine.drain.unresolved.resolve([first.number], 100)
    machine.drain.unresolved.resolve([second.number], 101)
    machine.samples[0].write(sample(50, 7, 0x1001))

    assert machine.counts() == {("/app", "v1", 1): 2, ("/app", "v2", 2): 1}


def test_unresolved_mapping_keeps_its_samples_under_the_files_name(machine):
    machine.processes[0].write(launch(1, 7, "/hung/app"))
    machine.samples[0].write(sample(10, 7, 0x1001))
    machine.drain.drain(20)
    machine.drain.seal()

    assert [(s.image.name, s.histogram.samples) for s in machine.drain.collect()] == [
        (b"/hung/app", 1)
    ]


def test_ended_processes_and_their_files_are_forgotten(machine):
    files_before = machine.drain.files.count
    for pid in range(1, 2001):
        time = pid * SECOND // 100
        machine.processes[0].write(
            launch(time, pid, "/app"),
            mmap(time + 2, pid, 0x8000, 16, f"/lib{pid}"),
            leave(time + 9, pid),
        )
        machine.samples[0].write(sample(time + 5, pid, 0x8000))
        machine.drain.drain(time + 10)

    assert sum(machine.counts(60 * SECOND).values()) == 2000
    # The running totals still hold the name of the application.
    assert (machine.drain.processes.count, machine.drain.files.count) == (0, files_before + 1)


@pytest.mark.parametrize("size", [0, 4, 12, 16, 60000])
def test_impossible_record_length_ends_the_batch_and_is_counted(machine, size):
    machine.processes[0].write(launch(1, 7, "/app"))
    bad = bytearray(sample(11, 7, 0x1002))
    bad[6:8] = size.to_bytes(2, "little")
    machine.samples[0].write(sample(10, 7, 0x1001), bytes(bad))
    machine.drain.drain(20)
    machine.samples[0].write(sample(30, 7, 0x1001))

    assert machine.counts() == {("/app", "/app", 1): 2}
    assert machine.counters()["corrupt_batches"] == 1
