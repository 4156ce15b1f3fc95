"""Event names: their syntax, sysfs, hybrid CPUs, and libpfm's encodings for absent CPUs."""

import contextlib
import errno
import json
import os
import platform
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opanalysis.render.counters import render
from opcollect.counting.counter import Counter, Reading
from opcollect.events import catalog, libpfm, specific, sysfs
from opcollect.events.codes import Code
from opcollect.events.event import parse_counted_events, parse_event, parse_events
from opcollect.perf import isolation, probes, rings
from opcollect.sampling import precision, sampler
from opcore.errors import OpctlError, UsageError
from opcore.settings import Settings
from opctl.prometheus import render_counters
from opctl.stat.measuring import rows_of
from opctl.stat.text import lines_of
from opctld.counting.live_counter import LiveCounter
from oprofile import ocount

INTEL_FORMATS = {
    "format/event": "config:0-7",
    "format/umask": "config:8-15",
    "format/inv": "config:23",
    "format/ldlat": "config1:0-15",
}


@pytest.fixture
def add_pmu(tmp_path, monkeypatch):
    """Starts from a machine with no PMU at all."""
    monkeypatch.setattr(sysfs, "ROOT", str(tmp_path))

    def add(name, number, files):
        for path, text in {"type": number, **files}.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(f"{text}\n")

    return add


@pytest.fixture
def plain(add_pmu):
    events = {
        "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
        "events/mem-loads.scale": "2",
        "events/Open": "event=0x11,umask=?",
    }
    add_pmu("cpu", 4, INTEL_FORMATS | events | {"format/wide": "config:0-7,32-35"})
    add_pmu("uprobe", 8, {"format/retprobe": "config:0"})
    add_pmu("power", 9, {"cpumask": "0,4", "format/event": "config:0-7", "events/pkg": "event=2"})


@pytest.fixture
def hybrid(add_pmu):
    add_pmu("cpu_core", 4, INTEL_FORMATS | {"cpus": "0-1", "events/slots": "event=0,umask=4"})
    add_pmu("cpu_atom", 10, INTEL_FORMATS | {"cpus": "2-3"})


def codes_by_cpu(event, cpus=range(4)):
    return [(found.type, found.config) if (found := event.on_cpu(cpu)) else None for cpu in cpus]


@pytest.mark.parametrize(
    ("spec", "name", "code", "period"),
    [
        ("cpu-clock", "cpu-clock", (1, 0), 1_000_000),
        ("task-clock", "task-clock", (1, 1), 1_000_000),
        ("CPU-Cycles:u", "cycles:u", (0, 0), 0),
        ("page-faults:50:k", "page-faults:k", (1, 2), 50),
        ("page-faults:k:50", "page-faults:k", (1, 2), 50),
        ("cs:uk", "context-switches", (1, 3), 0),
        ("l1-DCACHE-load-misses", "L1-dcache-load-misses", (3, 0x10000), 0),
        ("LLC-loads", "LLC-loads", (3, 2), 0),
        ("dTLB-store-misses:u", "dTLB-store-misses:u", (3, 0x10103), 0),
        ("R003C:7", "r3c", (4, 0x3C), 7),
        ("CPU_CLK_UNHALTED:100000:0:1:1", "cycles", (0, 0), 100_000),
        ("CYCLES:100000:0x00:0:1", "cycles:u", (0, 0), 100_000),
        ("inst_retired:6000:0:1:0", "instructions:k", (0, 1), 6000),
        ("INST_RETIRED:6000::0", "instructions:u", (0, 1), 6000),
        ("CPU/Event=0x3C,umask=1,inv/u", "cpu/event=0x3c,umask=1,inv/:u", (4, 0x80013C), 0),
        ("cpu/event=60,period=0x10/", "cpu/event=60/", (4, 0x3C), 16),
        ("cpu/wide=0x1c2/:500:k", "cpu/wide=0x1c2/:k", (4, 0x1_0000_00C2), 500),
        ("cpu/config=0x1234/", "cpu/config=0x1234/", (4, 0x1234), 0),
        ("cpu/open,umask=2/", "cpu/open,umask=2/", (4, 0x211), 0),
        ("cpu/umask=2,open/", "cpu/umask=2,open/", (4, 0x211), 0),
        ("MEM-LOADS:9:0:1:1", "mem-loads", (4, 0x1CD), 9),
    ],
)
def test_spellings(plain, spec, name, code, period):
    event = parse_event(spec, 1000)

    found = event.attributes
    assert (event.name, (found.type, found.config)) == (name, code)
    assert (found.period, found.frequency) == (period, 0 if period else 1000)
    assert (found.exclude_kernel, found.exclude_user) == (name[-2:] == ":u", name[-2:] == ":k")
    assert event.on_any_cpu() == [event.on_cpu(0)] == [found]
    again = parse_event(name, 1000)
    assert (again.name, again.attributes.config) == (name, found.config)


def test_commas_inside_terms_do_not_split_the_list(plain):
    events = parse_events(("cs,cpu/mem-loads,ldlat=30/u,cpu/mem-loads/,r3c",), 1000)

    assert [event.attributes.config1 for event in events] == [0, 30, 3, 0]


def test_counted_events_have_no_rate():
    for event in parse_counted_events(("task-clock,cs:5",)):
        assert (event.describe()["frequency"], event.describe()["period"]) == (None, None)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("cylces", "did you mean cycles"),
        ("l1-dcache-load-mises", "did you mean L1-dcache-load-misses"),
        ("CPU_CLK_UNHALTD:1000", "CPU_CLK_UNHALTED"),
        ("mem-lods", "did you mean mem-loads"),
        ("cpu/evnt=1/", "did you mean event"),
        ("powr/pkg/", "did you mean power"),
        ("cycles:0", "above 0"),
        (f"cycles:{2**63}", "below 2^63"),
        ("cycles:x", "takes no mask"),
        ("cycles:1000:1", "takes no mask"),
        ("cycles:1000:0:0:0", "both 0"),
        ("cycles:1000:0:2:1", "cannot read"),
        ("cycles:u:k", "cannot read"),
        ("cpu-clock:5", "too short"),
        ("task-clock:5", "too short"),
        ("cs,cs", "twice"),
        ("cycles,CPU_CLK_UNHALTED", "twice"),
        ("cs,", "cannot read"),
        ("cpu/event=0x100/", "8 bits"),
        ("cpu/open/", "umask=N"),
        ("cpu/event=1", "cannot read"),
        ("cpu/period=5/", "cannot read"),
        ("cpu/mem-loads.scale/", "no term"),
        ("uprobe/config1=0x1000/", "no PMU 'uprobe'"),
        ("../cpu/event=1/", "cannot read"),
        ("cpu/../", "cannot read"),
        ("cs\n:u", "cannot read"),
        ("cs:\u212a", "cannot read"),
        ("a" * 256, "too long"),
    ],
)
def test_bad_event_is_refused_with_a_cure(plain, spec, words):
    with pytest.raises(OpctlError) as caught:
        parse_events((spec,), 1000)

    assert caught.value.hint
    assert words in f"{caught.value.message} {caught.value.hint}"


@given(st.lists(st.sampled_from([*":./,=01uk \0", "cs", "cpu", "r3c", "0x", "::", "9" * 30])))
def test_any_text_gives_events_that_read_back_or_an_error(pieces):
    with contextlib.suppress(OpctlError):
        events = parse_events(("".join(pieces),), 1000)
        assert all(parse_event(event.name, 1000).name == event.name for event in events)


@pytest.mark.parametrize("spec", ["cpu/event=0x3c/", "NO_SUCH_EVENT:1000:1:1:1", "cylces"])
def test_without_a_pmu_the_fallback_is_named(add_pmu, spec):
    with pytest.raises(OpctlError) as caught:
        parse_event(spec, 1000)

    assert "--event cpu-clock" in caught.value.hint


def test_without_libpfm_only_its_names_fail(plain, monkeypatch):
    monkeypatch.setattr(libpfm, "LIBRARY", "libabsent.so.4")

    assert len(parse_events(("CPU_CLK_UNHALTED:9:0:1:1,r3c,mem-loads,cpu/event=1/",), 1)) == 4
    with pytest.raises(UsageError) as caught:
        parse_event("L2_RQSTS.MISS", 1000)
    assert "libpfm4" in caught.value.hint


def test_generic_names_do_not_load_ctypes():
    script = (
        "import sys; from opcollect.events.event import parse_events;"
        "parse_events(('CPU_CLK_UNHALTED:9:0,LLC-loads,r3c',), 1); print('ctypes' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_shared_pmu_opens_only_on_the_cpus_that_read_it(plain):
    event = parse_event("power/pkg/", 1)

    assert (codes_by_cpu(event, [0, 1, 4]), event.note) == ([(9, 2), None, (9, 2)], None)


@pytest.mark.parametrize(
    ("spec", "big", "small"),
    [
        ("INST_RETIRED", (0, 4 << 32 | 1), (0, 10 << 32 | 1)),
        ("LLC-loads", (3, 4 << 32 | 2), (3, 10 << 32 | 2)),
        ("cs", (1, 3), (1, 3)),
        ("r3c", (4, 0x3C), (10, 0x3C)),
        ("cpu/event=0xc0/", (4, 0xC0), (10, 0xC0)),
        ("cpu_atom/event=0xc0/", None, (10, 0xC0)),
        ("slots", (4, 0x400), None),
    ],
)
def test_hybrid_cpu_has_a_code_for_each_kind_of_core(hybrid, spec, big, small):
    (event,) = parse_counted_events((f"{spec}:u",))

    assert codes_by_cpu(event) == [big, big, small, small]
    for_a_task = [(found.type, found.config) for found in event.on_any_cpu()]
    assert sorted(for_a_task) == sorted({big, small} - {None})
    assert all(found.exclude_kernel and not found.frequency for found in event.on_any_cpu())
    assert (event.note is None) == bool(big and small)


def test_big_little_cycles_come_from_each_pmu(add_pmu):
    files = {"format/event": "config:0-15", "events/cpu_cycles": "event=0x0011"}
    add_pmu("armv8_cortex_a53", 7, files | {"cpus": "0-2"})
    add_pmu("armv8_cortex_a72", 8, files | {"cpus": "3"})

    assert codes_by_cpu(parse_event("cycles", 1)) == [(7, 0x11)] * 3 + [(8, 0x11)]


def test_hybrid_cpu_asks_libpfm_for_each_kind_of_core(hybrid):
    class TwoKinds:
        def __init__(self):
            self.pmus = {1: libpfm.Pmu("big", True, 0), 2: libpfm.Pmu("small", True, 0)}

        def find(self, name):
            pmu = self.pmus[2 if name.startswith("small::") else 1]
            return libpfm.Entry(pmu, "MISS", "", [], [])

        def encode(self, entry, masks):
            return Code(4, 0x24) if entry.pmu.name == "big" else Code(10, 0x2E)

    assert specific.find(TwoKinds(), "miss", ()).codes == [
        Code(4, 0x24, cpus={0, 1}),
        Code(10, 0x2E, cpus={2, 3}),
    ]


@pytest.fixture
def opened(monkeypatch):
    """What the kernel was asked for, and on which CPU. It gets cpu-clock instead."""
    calls = []
    real = rings.syscalls.perf_event_open
    if probes.refusal_of(parse_event("cpu-clock:u", 99)):
        pytest.skip("the kernel does not allow perf_event_open")

    def record(attributes, pid, cpu, is_cgroup=False, leader=-1):
        calls.append((cpu, attributes.type, attributes.config))
        return real(replace(attributes, type=1, config=0), 0, -1)

    monkeypatch.setattr(rings.syscalls, "perf_event_open", record)
    return calls


def test_rings_are_opened_on_the_cores_that_have_the_event(hybrid, opened):
    specs = [rings.EventSpec(event) for event in parse_events(("r3c:u,slots:u",), 99)]

    rings.RingSet(specs, [rings.Target(cpu) for cpu in (1, 2)], 4096, 4096).close()

    assert opened == [(1, 4, 0x3C), (2, 10, 0x3C), (1, 4, 0x400)]


def test_default_event_is_tried_on_each_kind_of_core(hybrid, opened):
    assert probes._why_cycles_cannot_sample.__wrapped__() is None
    assert opened == [(-1, 0, 10 << 32), (-1, 0, 4 << 32)]


def test_event_on_none_of_the_chosen_cpus_is_refused(hybrid, monkeypatch):
    monkeypatch.setattr(sampler, "online_cpus", lambda: (0, 1, 2, 3))

    with pytest.raises(UsageError, match="none of the chosen CPUs has the event slots"):
        sampler.Sampler(drain=None).prepare(Settings(event=("slots",), cpu=(2, 3)))


ENCODE = """
import json, sys
from opcore.errors import OpctlError
from opcollect.events.event import parse_event
from opcollect.events import sysfs
sysfs.ROOT = sys.argv[1]
try:
    event = parse_event(sys.argv[2], 1000)
    print(json.dumps({"name": event.name, **vars(event.attributes)}))
except OpctlError as error:
    print(json.dumps({"error": f"{error.message} {error.hint}"}))
"""


@pytest.fixture
def encode_for(tmp_path):
    """In a process of its own, since libpfm settles on a CPU once."""
    if platform.machine() != "x86_64" or not libpfm.load():
        pytest.skip("needs the x86 build of libpfm4, which alone knows these CPUs")

    def encode(cpu, spec):
        command = [sys.executable, "-c", ENCODE, tmp_path, spec]
        environment = os.environ | {"LIBPFM_FORCE_PMU": cpu}
        return json.loads(subprocess.check_output(command, env=environment))

    return encode


@pytest.mark.parametrize(
    ("cpu", "spec", "name", "config"),
    [
        ("netburst", "GLOBAL_POWER_EVENTS", "global_power_events", 0x3000020F0003D000),
        (
            "netburst",
            "GLOBAL_POWER_EVENTS:100000:1:1:1",
            "global_power_events.running",
            0x3000020F0003D000,
        ),
        ("skl", "CPU_CLK_UNHALTED.THREAD_P:u", "cpu_clk_unhalted.thread_p:u", 0x3C),
        ("skl", "l2_rqsts:200003:63:0:1", "l2_rqsts.0x3f:u", 0x3F24),
        ("skl", "L2_RQSTS:200003:miss:1:0", "l2_rqsts.miss:k", 0x3F24),
        ("skl", "skl::L2_RQSTS:MISS", "skl::l2_rqsts.miss", 0x3F24),
        ("spr", "MEM_LOAD_RETIRED.L3_MISS:5000", "mem_load_retired.l3_miss", 0x20D1),
        ("spr", "INST_RETIRED.ANY_P:c=2:i", "inst_retired.any_p.c=2.i", 0x28000C0),
        ("amd64_fam19h_zen3", "CYCLES_NOT_IN_HALT:9000:0:1:1", "cycles_not_in_halt", 0x76),
        ("amd64_fam19h_zen4", "retired_instructions", "retired_instructions", 0xC0),
    ],
)
def test_encoding_for_an_absent_cpu(encode_for, cpu, spec, name, config):
    found = encode_for(cpu, spec)

    assert (found["name"], found["type"], found["config"]) == (name, 4, config)
    assert not found["exclude_guest"]
    assert encode_for(cpu, name)["config"] == config


def test_offcore_event_fills_the_second_config(encode_for):
    found = encode_for("skl", "OFFCORE_RESPONSE_0.DMND_DATA_RD.ANY_RESPONSE")

    assert (found["config"], found["config1"]) == (0x1B7, 0x10001)


@pytest.mark.parametrize("cpu", ["netburst", "spr", "amd64_fam19h_zen4"])
def test_portable_name_is_left_to_the_kernel_on_every_cpu(encode_for, cpu):
    found = encode_for(cpu, "CPU_CLK_UNHALTED:100000:0:1:1")

    assert (found["name"], found["type"], found["config"]) == ("cycles", 0, 0)


@pytest.mark.parametrize(
    ("cpu", "spec", "words"),
    [
        ("skl", "L2_RQST", "did you mean L2_RQSTS"),
        ("skl", "L2_RQSTS.MIS", "did you mean MISS"),
        ("skl", "L2_RQSTS.MISS:u=0", "no mask"),
        ("skl", "L2_RQSTS.MISS:c=999", "cannot encode"),
        ("spr", "MEM_LOAD_RETIRED", "lists its masks"),
        ("netburst", "GLOBAL_POWER_EVENTS:100000:2", "no mask 0x2"),
        ("amd64_fam19h_zen3", "RETIRED_INSTRUCTIONS:9000:1", "takes no mask"),
        ("amd64_rapl", "RAPL_ENERGY_PKG", "does not offer"),
        ("amd64_fam19h_zen3_l3", "UNC_L3_MISSES.ALL", "does not offer"),
    ],
)
def test_bad_cpu_specific_name_is_explained(encode_for, cpu, spec, words):
    assert words in encode_for(cpu, spec)["error"]


@pytest.mark.parametrize(
    ("spec", "name", "precise", "period"),
    [
        ("cycles:p", "cycles", 1, 0),
        ("cycles:ppp:5000", "cycles", 3, 5000),
        ("cycles:upp", "cycles:u", 2, 0),
        ("cycles:pp:k", "cycles:k", 2, 0),
        ("cycles:5000:0:0:1:pp", "cycles:u", 2, 5000),
        ("cpu/event=0x3c/ppu", "cpu/event=0x3c/:u", 2, 0),
        ("cycles:imprecise", "cycles", 0, 0),
    ],
)
def test_precision_is_no_part_of_the_stored_name(plain, spec, name, precise, period):
    event = parse_event(spec, 99)

    assert (event.name, event.attributes.precise, event.attributes.period) == (
        name,
        precise,
        period,
    )
    assert parse_counted_events((spec,))[0].attributes.precise == 0


@pytest.mark.parametrize(
    "spec", ["cycles:pppp", "cycles:p:pp", "{cycles", "cycles}", "{}", "{cycles,{cs}}", "{cs,}"]
)
def test_malformed_group_or_precision_is_refused(spec):
    with pytest.raises(UsageError, match="cannot read"):
        parse_events((spec,), 99)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("{cs,}", "cannot read the group '{cs,}'"),
        ("{cs:1000,faults}:0x0:2000", "cs:1000 has a period of its own"),
        ("{cs,l2_rqsts:1000}:1", "l2_rqsts:1000 has a period of its own"),
        ("{cs,faults:u}:k", "faults:u has a mode of its own"),
        ("{cycles:imprecise,instructions}:p", "cycles:imprecise has a precision of its own"),
        ("cycles:P", "perf's :P is not taken"),
        ("{cycles,instructions}:uP", "perf's :P is not taken"),
        ("cpu/event=0x3c/P", "perf's :P is not taken"),
    ],
)
def test_suffix_that_could_be_misread_is_refused(plain, spec, words):
    with pytest.raises(UsageError) as refusal:
        parse_events((spec,), 99)

    assert words in refusal.value.message


def test_suffixes_of_a_group_go_to_each_member(plain):
    events = parse_events(("cs,{cycles, cpu/event=1,umask=2/}:u:500,{faults}",), 99)

    group = "{cycles:u,cpu/event=1,umask=2/:u}"
    assert [(one.group, one.attributes.period) for one in events] == [
        *[(None, 0), (group, 500), (group, 500), (None, 0)]
    ]


class Kernel:
    """Stands in for perf_event_open. It notes each call, and refuses those that `refuses` picks."""

    def __init__(self):
        self.calls, self.refuses = [], lambda attributes: False

    def __call__(self, attributes, pid, cpu, is_cgroup=False, leader=-1):
        if self.refuses(attributes):
            raise OSError(errno.EINVAL, "Invalid argument")
        self.calls.append((os.open(os.devnull, os.O_RDONLY), leader))
        return self.calls[-1][0]


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.setattr(rings.syscalls, "perf_event_open", kernel := Kernel())
    monkeypatch.setattr(precision, "_delivers", lambda level: True)
    monkeypatch.setattr(precision, "_KVM_USERS", os.devnull)
    return kernel


def test_each_kind_of_core_has_a_group_of_its_own(hybrid, kernel):
    with contextlib.closing(Counter(parse_counted_events(("{cycles,instructions}",)))) as counter:
        counter.add_thread(0)

    (atom, first), (core, second), *members = kernel.calls
    assert (first, second, *(leader for _, leader in members)) == (-1, -1, atom, core)


def levels_of(specs, **attributes):
    events = parse_events((specs,), 99)
    events = [replace(one, attributes=replace(one.attributes, **attributes)) for one in events]
    return [event.attributes.precise for event in precision.with_precision(events)]


@pytest.mark.parametrize(
    ("specs", "levels"),
    [
        ("cycles,cpu-clock", [3, 0]),
        ("cycles,instructions", [2, 2]),
        ("cycles,branches", [2, 0]),
        ("{cycles,branches}", [0, 0]),
        ("cycles:p,instructions:imprecise", [1, 0]),
    ],
)
def test_default_precision_is_the_best_that_opens(add_pmu, kernel, specs, levels):
    add_pmu("cpu", 4, {"caps/max_precise": 3})
    kernel.refuses = lambda attributes: attributes.precise and attributes.config == 4

    assert levels_of(specs) == levels


def test_precision_gives_way_to_stacks_and_to_guests(add_pmu, kernel, tmp_path, monkeypatch):
    add_pmu("cpu", 4, {"caps/max_precise": 3})
    chosen = precision.with_precision(parse_events(("cycles",), 99))

    assert levels_of("cycles", max_chain=127) == [0]
    with pytest.raises(UsageError, match="both precise and have stacks"):
        levels_of("cycles:pp", max_chain=127)
    assert not precision.would_miss_guests(chosen)
    (tmp_path / "refcnt").write_text("2\n")
    monkeypatch.setattr(precision, "_KVM_USERS", tmp_path / "refcnt")
    assert precision.would_miss_guests(chosen)
    assert levels_of("cycles") == [0]


def test_ibs_is_used_only_if_asked_for_and_its_refusal_is_explained(add_pmu, kernel):
    add_pmu("cpu", 4, {"caps/max_precise": 0})
    add_pmu("ibs_op", 11, {})
    kernel.refuses = lambda attributes: attributes.precise and attributes.exclude_kernel

    assert (levels_of("cycles"), levels_of("cycles:pp")) == ([0], [2])
    with pytest.raises(OpctlError, match="at the precision :pp") as refusal:
        rings.RingSet([rings.EventSpec(parse_event("cycles:upp", 99))], [rings.Target(0)], 1, 1)
    assert "neither :u nor :k" in refusal.value.hint


def test_precision_that_the_kernel_would_ignore_is_refused(add_pmu):
    add_pmu("armv8_pmuv3_0", 8, {"cpus": "0-3"})

    with pytest.raises(OpctlError, match="at the precision :pp"):
        levels_of("cycles:pp")


def test_refusal_of_a_precision_names_a_cure_that_works(add_pmu, monkeypatch):
    def hint_for(spec):
        with pytest.raises(OpctlError) as refusal:
            levels_of(spec)
        return refusal.value.hint

    monkeypatch.setattr(precision.opening.refusals, "lacks_pmu", lambda: True)
    assert "use --event cpu-clock" in hint_for("cycles:pp")
    add_pmu("ibs_op", 11, {})
    assert hint_for("cpu-clock:p") == "only hardware events can be precise: leave out :p"


def test_energy_is_shown_in_joules(add_pmu):
    files = {"": "event=2", ".scale": "2.3283064365386962890625e-10", ".unit": "Joules"}
    files = {f"events/energy-pkg{ending}": text for ending, text in files.items()}
    add_pmu("power", 9, {"cpumask": "0", "format/event": "config:0-7"} | files)
    (event,) = parse_counted_events(("power/energy-pkg/",))
    readings, scales = {event.name: Reading(2501 << 31, 1, 1)}, {event.name: event.scale}

    counts = {"rows": rows_of({"app": "[cpu 0]"}, readings, scales), "seconds": 1}
    subject = {"app": None, "cgroup": None, "cpus": None}
    reply = {"rows": LiveCounter(0, readings).rows(subject, scales, is_system_wide=True)}

    for (row,) in (counts["rows"], reply["rows"]):
        assert (row["value"], row["unit"]) == (1250.5, "Joules")
    for lines in (lines_of(counts), ocount.table_lines(counts, []), render(reply, with_time=False)):
        assert "1,250.50 Joules" in "\n".join(lines)
    assert list(ocount.brief_lines(counts, [])) == ["power/energy-pkg/,1250.5,100.00,Joules"]
    assert render_counters(reply, "/s").endswith('unit="Joules",source="counting"} 1250.5\n')
    listing = next(one for one in catalog.listings() if one.name == event.name)
    assert (listing.scale, listing.unit) == (2**-32, "Joules")


def test_default_event_on_a_node_with_isolated_cpus_has_no_frequency(monkeypatch):
    monkeypatch.setattr(probes, "default_event", lambda hertz: parse_event("cycles", hertz))
    monkeypatch.setattr(isolation, "nohz_full_cpus", lambda: ())
    assert isolation.default_event(100).name == "cycles"

    monkeypatch.setattr(isolation, "nohz_full_cpus", lambda: (2, 3))
    event = isolation.default_event(100)

    assert (event.name, event.attributes.frequency, event.rate_hz) == ("cpu-clock", 0, 100)
