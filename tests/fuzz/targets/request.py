"""What the daemon does with the body of a request, from its length prefix to its reply."""

from opcore import protocol
from opcore.errors import OpctlError
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.series import SeriesKey
from opcore.settings import Settings
from opctld.server.commands import Commands
from opctld.server.request import Peer
from tests.support.serving import IdleProfiler

QUICK_ROUNDS = 6000
_SERIES = SeriesKey(1000, Image("/lib/b"), 0, 1, Key("cpu-clock", "/bin/a"))


class _Profiler(IdleProfiler):
    def dump(self, is_wanted, owner):
        return int(is_wanted is None or is_wanted(_SERIES))


def seeds():
    options = Settings().as_written() | {"image": ["/a*"], "cpu": "0,2-3", "max_overhead": "0.5%"}
    for request in (
        {"command": "start", "options": options, "config": {"retention": "1d", "max_disk": "1G"}},
        {"command": "counters", "image": ["/bin/[a-c]*"], "pid": [1], "cgroup": ["/job"]},
        {"command": "dump", "image": ["/lib/*", "/\udcff"]},
        {"command": "recent", "after": 1, "image": None},
        {"command": "pause", "job": "4711", "linger_ns": 10**9},
        {"command": "resume", "job": "4711"},
        {"command": "pause"},
        {"command": "counters", "job": ["4711", "815[3]"]},
        {"command": "start", "idle": True},
        {"command": "verdict", "job": "4711", "verdict": "[1]"},
        {"command": "save", "name": "monday"},
        {"command": "remove", "name": "monday"},
        *({"command": command} for command in ("status", "stop", "reload", "reset", "shutdown")),
    ):
        yield protocol.encode(request)[protocol.PREFIX.size :]


def check(data):
    for received in (data, protocol.PREFIX.pack(len(data)) + data):
        for is_admin in (False, True):
            profiler = _Profiler()
            try:
                if (body := protocol.whole_body(received, protocol.MAX_REQUEST_BYTES)) is None:
                    break
                commands = Commands(profiler, profiler, None)
                request = commands.parse(protocol.decode(body), Peer(1000, is_admin))
                assert is_admin or not request.ends_daemon
                reply = {"result": request.run()}
            except OpctlError as error:
                reply = protocol.failure(error)
            assert is_admin or not profiler.changes
            assert protocol.decode(protocol.encode(reply)[protocol.PREFIX.size :]).keys() >= {
                *reply
            }
