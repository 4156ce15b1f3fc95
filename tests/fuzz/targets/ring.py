"""The ring decoder, and the process tables behind it. An input is a list of steps."""

import msgpack

from opcollect.drain.files import Kind
from tests.fuzz.mutation import unpacked
from tests.support import replay
from tests.support.replay import SECOND, Machine

_TEXT = 0xFFFFFFFF81000000
_SIZE = 1 << 14
_NEVER = 2**64 - 1


def seeds():
    history = [
        ("processes", 0, replay.launch(10, 7, "/bin/a")),
        ("processes", 1, replay.mmap(20, 7, 0x1800, 0x2000, "/lib/b", offset=0x1000, inode=2)),
        ("processes", 1, replay.mmap(21, 7, 0x8000, 0x1000, "//anon")),
        ("processes", 0, replay.fork(30, 8, 7) + replay.fork(31, 8, 8, tid=9)),
        ("processes", 0, replay.ksymbol(32, _TEXT + 0x20000, 64, "bpf_prog_1")),
        ("processes", 1, replay.new_cgroup(33, 5, "/job")),
        ("processes", 1, replay.move(33, 8, 6, "/slurm/uid_0/job_1")),
        ("owner", 34, bytes([8, 100])),
        *(
            ("samples", mode % 2, replay.sample(40, 8, address, mode=mode, extras=(1000, 5)))
            for mode in range(6)
            for address in (0x1900, _TEXT + 0x20010)
        ),
        ("pass", 50, b""),
        ("samples", 0, replay.sample(60, 7, 0x8010, extras=(1000, 5)) + replay.throttle(61)),
        ("flush", 70, b""),
        ("processes", 0, replay.leave(80, 8) + replay.lost(81, 3)),
        ("samples", 1, replay.lost(82, 3) + replay.sample(83, 1, 0x1010, extras=(1000, 5))),
        ("snapshot", 90, bytes([7])),
        ("pass", 3 * SECOND, b""),
    ]
    for options in range(4):
        yield msgpack.packb([("options", _SIZE - 104, bytes([5 * options])), *history])


def _machine(position, flags):
    machine = Machine(
        size=_SIZE, position=position & ~7 & 2**62 - 1, period=flags & 1, has_cgroup=flags & 2
    )
    machine.filter(*(["/bin/*", "[guest-kernel:8]"] if flags & 4 else []))
    machine.drain.samples.configure(separate=("thread", "cpu", "rank") if flags & 8 else ())
    machine.drain.sideband.moves.expect(0, 4, 8)
    machine.drain.kernel.map(Kind.KERNEL, b"[kernel]", 1, 0, _TEXT, _TEXT + 0x10000)
    machine.drain.adopt(replay.snapshot(1, 1, "/bin/init"))
    return machine


def _flush(machine, now):
    drain = machine.drain
    drain.drain(now)
    drain.seal()
    _resolve(drain)
    drain.sideband.take_new_cgroups()
    drain.sideband.moves.take()
    drain.processes.take_wanted()
    return sum(series.histogram.samples for series in drain.collect())


def _resolve(drain):
    for source, mappings in drain.unresolved.take_new().items():
        drain.unresolved.resolve([mapping.number for mapping in mappings], 100 + len(source.name))


def check(data):
    steps = [step for step in unpacked(data, str, int, bytes) if 0 <= step[1] < _NEVER - 2]
    options = ((number, raw[0]) for kind, number, raw in steps if kind == "options" and raw)
    machine = _machine(*next(options, (0, 0)))
    collected = 0
    for kind, number, raw in steps:
        if kind in ("processes", "samples"):
            ring = getattr(machine, kind)[number % 2]
            ring.write(raw[: ring.size - ring.unread])
        elif kind == "owner" and len(raw) == 2:
            machine.drain.sideband.replay_owner_change(number, raw[0], raw[1], raw[1])
        elif kind == "snapshot" and raw and raw[0]:
            machine.drain.adopt(replay.snapshot(number, raw[0], "/bin/c"))
        elif kind == "pass":
            machine.drain.drain(number, is_final=False)
            _resolve(machine.drain)
        elif kind == "flush":
            collected += _flush(machine, number)
    collected += _flush(machine, _NEVER - 1)

    counters = machine.drain.counters()
    fates = ("accepted", "filtered_", "dropped_")
    assert collected == counters["accepted"]
    assert counters["received"] == sum(n for name, n in counters.items() if name.startswith(fates))
    assert all(ring.unread < 8 for ring in machine.samples)
