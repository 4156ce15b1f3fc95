"""Show live totals from the daemon's memory, current to this moment, with no dump.

Totals from sampling are estimates, marked with ~. `opctl start --count EVENTS` gives the
counters' own values instead.
"""

import argparse
import contextlib
import itertools
import sys
import time
from typing import Any

from opanalysis.render.counters import render
from opcore.errors import UsageError
from opcore.patterns import split_images
from opcore.units import SECOND_NS, parse_duration_ns
from opctl.arguments.control import add_control, add_json, client_for
from opctl.output import print_json
from opctl.prometheus import render_counters

_SHORTEST_INTERVAL_NS = SECOND_NS // 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)
    add_json(parser)
    parser.add_argument(
        "--prometheus", action="store_true", help="print the totals in Prometheus's text format"
    )
    for name, metavar, text in (
        ("--image", "PATH", "only these applications"),
        ("--pid", "PID", "only these processes, each in rows of its own"),
        ("--cgroup", "PATH", "only these cgroups and those below them"),
        ("--job", "ID", "only these batch jobs, each in rows of its own"),
    ):
        parser.add_argument(name, action="append", metavar=metavar, help=text)
    parser.add_argument("--interval", metavar="TIME", help="show them again this often, like 100ms")
    parser.add_argument("--iterations", type=int, metavar="N", help="with --interval, stop after N")


def run(arguments: argparse.Namespace) -> None:
    if arguments.prometheus and (arguments.json or arguments.interval):
        raise UsageError("--prometheus goes with neither --json nor --interval", "give it alone")
    client = client_for(arguments)

    def show(*, is_repeated: bool) -> None:
        images = split_images(arguments.image)
        reply = client.counters(images, arguments.pid, arguments.cgroup, arguments.job)
        if arguments.prometheus:
            sys.stdout.buffer.write(render_counters(reply, client.session_dir).encode())
        else:
            _print(reply, as_json=arguments.json, is_repeated=is_repeated)

    if arguments.interval is None:
        if arguments.iterations is not None:
            raise UsageError("--iterations needs --interval", hint="add one, like --interval 1s")
        show(is_repeated=False)
        return
    interval_ns = parse_duration_ns(arguments.interval)
    if interval_ns < _SHORTEST_INTERVAL_NS:
        raise UsageError(f"--interval {arguments.interval} is too short", hint="give 1ms or more")
    if arguments.iterations is not None and arguments.iterations < 1:
        raise UsageError(f"--iterations {arguments.iterations} is too few", hint="give 1 or more")
    start_ns = time.monotonic_ns()
    with contextlib.suppress(KeyboardInterrupt):
        for done in itertools.count(1):
            show(is_repeated=True)
            if done == arguments.iterations:
                break
            # On a fixed grid, so that a slow answer shifts none of the later ones.
            time.sleep((interval_ns - (time.monotonic_ns() - start_ns) % interval_ns) / SECOND_NS)


def _print(reply: dict[str, Any], *, as_json: bool, is_repeated: bool) -> None:
    if as_json:
        print_json(reply, on_one_line=is_repeated)
    else:
        print(*render(reply, with_time=is_repeated), sep="\n", flush=True)
