"""The layouts of older and newer releases of perf and of the kernel."""

import struct

import pytest

from tests.support import perffiles as files
from tests.support.perffiles import Converted, attributes, in_file_mode, words
from tests.support.replay import fork, launch, mmap, record, sample

ONE_SAMPLE = launch(10, 7, "/a"), sample(20, 7, 0x1010)
PROBE = attributes(kind=2, config=1329)
PIPE = b"PERFILE2" + words(16)


def mmap_before_3_16(*arguments):
    """It has no `prot` and no `flags`."""
    modern = mmap(*arguments)
    return record(10, 2, modern[8:64] + modern[72:])


def rename(time, pid, name):
    return record(3, 0, struct.pack("=II16sIIQ", pid, pid, name, pid, pid, time))


def tracing_data(systems, kallsyms=b""):
    def sized(data):
        return words(len(data)) + data

    def formats(ids):
        texts = (b"name: %s\nID: %d\nformat:\n" % pair for pair in ids.items())
        return struct.pack("=I", len(ids)) + b"".join(map(sized, texts))

    data = b"\x17\x08\x44tracing0.5\0\0\x08" + struct.pack("=I", 4096)
    data += b"header_page\0" + sized(b"fields") + b"header_event\0" + sized(b"bits")
    data += formats({b"function": 1}) + struct.pack("=I", len(systems))
    data += b"".join(name + b"\0" + formats(ids) for name, ids in systems.items())
    data += struct.pack("=I", len(kallsyms)) + kallsyms
    return data + bytes(-len(data) % 8)


def tracing_record(data, padding=b""):
    return record(66, 0, struct.pack("=I", len(data)) + padding) + data


def facts(found):
    return next(entry.encode() for entry in found.session.journal.entries if entry.kind == "on")


def event_names(folder, data):
    return [event["name"] for event in facts(Converted(folder, data))["events"]]


@pytest.mark.parametrize("name", ["/usr/lib64/ld-2.17.so", "/a", "[vdso]"])
def test_mapping_without_prot_and_flags_has_its_whole_name(tmp_path, name):
    mapping = mmap_before_3_16(15, 7, 0x8000, 0x1000, name)
    data = in_file_mode(launch(10, 7, "/main"), mapping, sample(20, 7, 0x8010))

    assert Converted(tmp_path, data).counts == {(name, 0x10): 1}


@pytest.mark.parametrize("mode", [0o100644, 0o100755, 0o100400])
def test_file_mode_that_inject_puts_in_prot_is_not_a_name(tmp_path, mode):
    mapping = bytearray(mmap(15, 7, 0x8000, 0x1000, "/jitted-7-1.so"))
    struct.pack_into("=I", mapping, 64, mode)
    data = in_file_mode(launch(10, 7, "/main"), mapping, sample(20, 7, 0x8010))

    assert Converted(tmp_path, data).counts == {("/jitted-7-1.so", 0x10): 1}


def test_exec_that_has_no_flag_starts_a_program_and_a_rename_does_not(tmp_path):
    data = in_file_mode(
        *(launch(10, 7, "/sh"), fork(20, 8, 7), rename(30, 8, b"app")),
        *(mmap(31, 8, 0x8000, 0x1000, "/app"), mmap(32, 8, 0x9000, 0x1000, "[vdso]")),
        *(rename(40, 8, b"worker"), mmap(41, 8, 0xA000, 0x1000, "/lib"), sample(50, 8, 0x8010)),
    )

    (series,) = Converted(tmp_path, data).series
    assert (series.key.app, series.image.path) == ("/app", "/app")


@pytest.mark.parametrize("padding", [b"", bytes(4)])
@pytest.mark.parametrize("kallsyms", [b"", b"ffffffff81000000 T _text\n" * 9000], ids=len)
def test_tracepoint_in_a_pipe_is_named_by_the_tracing_data(tmp_path, padding, kallsyms):
    systems = {b"sched": {b"sched_switch": 300}, b"probe_app": {b"other": 1328, b"main": 1329}}
    formats = tracing_record(tracing_data(systems, kallsyms), padding)
    data = PIPE + record(64, 0, PROBE + words(1)) + formats + b"".join(ONE_SAMPLE)

    assert event_names(tmp_path, data) == ["probe_app:main"]


def test_tracepoint_in_a_file_that_lists_no_names_is_too(tmp_path):
    features = {1: tracing_data({b"probe_app": {b"main": 1329}})}

    data = in_file_mode(*ONE_SAMPLE, events=[PROBE], features=features)

    assert event_names(tmp_path, data) == ["probe_app:main"]


def test_tracing_data_that_is_cut_anywhere_costs_only_the_name(tmp_path):
    whole = tracing_data({b"probe_app": {b"main": 1329}})
    names = set()
    for length in range(0, len(whole) + 1, 8):
        data = in_file_mode(*ONE_SAMPLE, events=[PROBE], features={1: whole[:length]})
        names.update(event_names(tmp_path, data))

    assert names == {"type-2-0x531", "probe_app:main"}


def test_names_that_come_before_their_events_in_a_pipe_are_kept(tmp_path):
    listed = (
        struct.pack("=II", 1, 128)
        + PROBE
        + struct.pack("=I", 1)
        + files.text("sys:name")
        + words(1)
    )
    data = PIPE + record(80, 0, words(12) + listed) + record(64, 0, PROBE + words(1))

    assert event_names(tmp_path, data + b"".join(ONE_SAMPLE)) == ["sys:name"]


@pytest.mark.parametrize(
    ("event", "name"),
    [
        (attributes(kind=0, flags=1 << 5), "cycles:u"),
        (attributes(kind=4, config=0x1C2), "r1c2"),
        (struct.pack("=II", 0, 0) + attributes(config=1)[8:64], "instructions"),
    ],
    ids=["mode", "raw", "first version"],
)
def test_event_that_a_pipe_leaves_unnamed_is_named_by_its_attributes(tmp_path, event, name):
    data = PIPE + record(64, 0, event + words(1)) + b"".join(ONE_SAMPLE)

    assert event_names(tmp_path, data) == [name]


def test_pipe_that_names_no_machine_tells_it_by_its_registers(tmp_path):
    data = PIPE + record(64, 0, attributes(registers=0xFF0FFF) + words(1)) + b"".join(ONE_SAMPLE)

    assert facts(Converted(tmp_path, data))["machine"] == "x86_64"


def test_off_cpu_totals_do_not_spoil_the_other_samples(tmp_path):
    found = Converted(tmp_path, in_file_mode(*ONE_SAMPLE, sample(0xFFFFFFFF << 32, 7, 0x1020)))

    assert found.counts == {("/a", 0x10): 1}
    assert "1 totals of --off-cpu are left out" in found.outcome.warnings[0]
