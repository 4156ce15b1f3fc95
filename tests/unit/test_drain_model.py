"""Random histories, spread over CPUs and passes, must count as a plain ordered model says."""

from collections import Counter
from dataclasses import dataclass, field, replace

from hypothesis import given, settings
from hypothesis import strategies as st

from opcollect.drain.files import Kind
from tests.support import replay
from tests.support.replay import Machine

CPUS = 3
TEXT = 0xFFFFFFFF81000000
# The drain knows only the range in which anonymous code lies, so the model takes these as one.
NO_FILE = "[anon] or [unknown]"
FILES = ["/a", "/b", "/c"]

pids = st.integers(1, 4)
cpus = st.integers(0, CPUS - 1)
pages = st.integers(1, 6).map(lambda page: page << 12)
samples = st.tuples(st.just("sample"), cpus, pids, st.integers(0x800, 0x9000), st.booleans())
steps = st.one_of(
    samples,
    samples,
    samples,
    st.tuples(st.just("exec"), cpus, pids, st.sampled_from(FILES), pages, cpus),
    st.tuples(st.just("map"), cpus, pids, st.sampled_from([*FILES, "//anon"]), pages, pages, pages),
    st.tuples(st.just("fork"), cpus, pids, pids),
    st.tuples(st.just("exit"), cpus, pids),
    st.tuples(st.just("setuid"), cpus, pids, st.integers(0, 2)),
    st.tuples(st.sampled_from(["track", "pass", "resolve", "flush"]), cpus, pids),
)


@dataclass
class Process:
    app: str
    owner: int
    maps: list = field(default_factory=list)  # (start, end, offset, name), newest last

    def resolve(self, address):
        for start, end, offset, name in reversed(self.maps):
            if start <= address < end:
                if name != "//anon":
                    return name, address - start + offset
                break
        return NO_FILE, address


def is_kept(listed, dependents, app, image):
    if not listed or image in listed:
        return True
    if image == "[kernel]":
        return app in listed and dependents == "kernel"
    return app in listed and (dependents != "none" or image.startswith("["))


@settings(max_examples=400)
@given(
    history=st.lists(steps, min_size=20, max_size=120),
    listed=st.sets(st.sampled_from(FILES), max_size=2),
    dependents=st.sampled_from(["none", "lib", "kernel"]),
    position=st.integers(0, 8191).map(lambda words: 8 * words),
)
def test_drain_agrees_with_the_model(history, listed, dependents, position):
    machine = Machine(CPUS, position=position)
    machine.filter(*listed)
    machine.drain.samples.configure(dependents=dependents)
    machine.drain.kernel.map(Kind.KERNEL, b"[kernel]", 1, 0, TEXT, TEXT + 0x10000)
    model = {}
    for pid in (1, 2):
        machine.drain.adopt(replay.snapshot(1, pid, "/a", uid=pid))
        model[pid] = Process("/a", pid, [(0x1000, 0x2000, 0, "/a")])
    expected, found, taken = Counter(), Counter(), 0

    def flush(now):
        for series in machine.series(now):
            image = NO_FILE if series.image in ("[anon]", "[unknown]") else series.image
            for offset, count, events in series.histogram.items():
                assert events == count * replay.PERIOD
                found[series.app.decode(), series.owner, image, offset] += count

    time = 0
    for kind, cpu, pid, *rest in history:
        time += 5_000_000  # Samples may wait in a ring for a second at most.
        ring, process = machine.processes[cpu], model.get(pid)
        if kind == "track":
            machine.drain.track(time)
        elif kind == "pass":
            machine.drain.drain(time, is_final=False)
        elif kind == "resolve":
            machine.resolve()
        elif kind == "flush":
            flush(time)
        elif process is None:
            continue
        elif kind == "sample":
            address, in_kernel = rest
            place = ("[kernel]", address) if in_kernel else process.resolve(address)
            mode = replay.KERNEL if in_kernel else replay.USER
            machine.samples[cpu].write(
                replay.sample(time, pid, address + TEXT * in_kernel, mode=mode)
            )
            taken += 1
            if is_kept(listed, dependents, process.app, place[0]):
                expected[process.app, process.owner, *place] += 1
        elif kind == "exec":
            name, start, next_cpu = rest
            ring.write(replay.execute(time, pid))
            machine.processes[next_cpu].write(replay.mmap(time + 1, pid, start, 0x2000, name))
            model[pid] = Process(name, process.owner, [(start, start + 0x2000, 0, name)])
        elif kind == "map":
            name, start, length, offset = rest
            ring.write(replay.mmap(time, pid, start, length, name, offset=offset))
            process.maps.append((start, start + length, offset, name))
        elif kind == "fork" and rest[0] != pid:
            ring.write(replay.fork(time, rest[0], pid))
            model[rest[0]] = replace(process, maps=list(process.maps))
        elif kind == "exit" and pid != 1:
            ring.write(replay.leave(time, pid))
            del model[pid]
        elif kind == "setuid":
            machine.drain.sideband.replay_owner_change(time, pid, rest[0], rest[0])
            process.owner = rest[0]
    flush(time + 2)

    assert found == expected
    counters = machine.drain.counters()
    assert counters["received"] == taken == counters["accepted"] + counters["filtered_image"]


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(0, 24), st.integers(0, 0xFFFF), st.binary(max_size=120)), max_size=30
    )
)
def test_junk_records_never_break_the_accounting(junk):
    machine = Machine(1)
    data = [replay.record(kind, misc, body + bytes(-len(body) % 8)) for kind, misc, body in junk]
    machine.processes[0].write(*data)
    machine.samples[0].write(*data)

    machine.drain.drain((1 << 64) - 2)
    counters = machine.drain.seal()

    assert sum(s.histogram.samples for s in machine.drain.collect()) == counters["accepted"]
    fates = ("accepted", "filtered_", "dropped_")
    assert counters["received"] == sum(n for name, n in counters.items() if name.startswith(fates))
    assert machine.samples[0].unread == 0
