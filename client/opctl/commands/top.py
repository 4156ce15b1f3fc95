"""Watch where the time is going, by application or by symbol, from the daemon's memory.

Keys: a, s, i and c show applications, symbols, images and counters; Tab goes round them; e shows
the next event; t the total instead of the last interval; p pauses; arrows scroll; q quits.
Without a terminal, or with --json or --iterations, it prints one frame after another.

Among counters, 'estimate' marks a total from sampling, 'scaled' a multiplexed one, and 'at least'
one that may lack the start of a process. With no daemon, the exit status is 3. If the daemon goes
later, the screen waits for it to return, and printed frames end with an error.
"""

import argparse
import itertools
import json
import time

from opanalysis.live.activity import Ranking
from opanalysis.live.feed import Feed
from opanalysis.live.text import page_of
from opanalysis.live.view import VIEWS, View
from opanalysis.warning_list import Warnings
from opcore.errors import UsageError
from opcore.patterns import split_images
from opcore.units import SECOND_NS, parse_duration_ns
from opctl.arguments.control import add_control, add_json, timeout_from
from opctl.arguments.reading import add_native
from opctl.client import STATUS_SECONDS, Client
from opctl.output import warn

_PLAIN_ROWS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_control(parser)
    add = parser.add_argument
    add("--by", choices=VIEWS, default="app", help="the view to begin with (default: app)")
    add("--image", action="append", metavar="PATH", help="show only these programs or libraries")
    add("--event", metavar="NAME", help="which of the daemon's events (default: its first)")
    add("--interval", default="1s", metavar="TIME", help="frame time, 100ms to 1m (default: 1s)")
    add("--total", action="store_true", help="add up the intervals, instead of showing the last")
    add("-n", "--iterations", type=int, metavar="N", help="print this many frames, and end")
    add("--limit", type=int, metavar="N", help=f"rows to print (default: {_PLAIN_ROWS}; JSON: all)")
    add_native(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    interval = parse_duration_ns(arguments.interval) / SECOND_NS
    if not 0.1 <= interval <= 60:
        raise UsageError(f"--interval {arguments.interval} is out of range", "give 100ms to 1m")
    for name in ("iterations", "limit"):
        if (value := getattr(arguments, name)) is not None and value < 1:
            raise UsageError(f"--{name} {value} would show nothing", hint="give 1 or more")
    client = Client(arguments.session_dir, timeout=timeout_from(arguments) or STATUS_SECONDS)
    image = split_images(arguments.image)
    feed = Feed(
        lambda after: client._recent(after, image=image),
        lambda: client.counters(image=image)["rows"],
    )
    feed.poll()
    warnings = Warnings()
    ranking = Ranking(client.session_dir, warnings, is_native=arguments.native)
    view = View(feed, ranking, arguments.by, _event_of(feed, arguments.event), arguments.total)
    try:
        if arguments.json or arguments.iterations or not _show_on_screen(view, interval):
            _print_updates(view, interval, arguments)
    finally:
        for warning in warnings:
            warn(warning)


def _event_of(feed: Feed, given: str | None) -> str | None:
    if given is None or not feed.events:
        return given
    for name in feed.event_names:
        if name.lower() == given.lower():
            return name
    raise UsageError(
        f"the daemon does not sample {given!r}", hint=f"choose {', '.join(feed.event_names)}"
    )


def _show_on_screen(view: View, interval: float) -> bool:
    """Show the full-screen view, or return False if that is not possible here."""
    try:
        from opanalysis.live import screen
    except ImportError:  # Python can be built without curses.
        return False
    if not screen.is_possible():
        return False
    screen.show(view, interval)
    return True


def _print_updates(view: View, interval: float, arguments: argparse.Namespace) -> None:
    for _ in range(arguments.iterations) if arguments.iterations else itertools.count():
        time.sleep(interval)
        view.feed.poll()
        update = view.update()
        if arguments.json:
            print(json.dumps(update | {"rows": update["rows"][: arguments.limit]}), flush=True)
        else:
            summary, table = page_of(update, arguments.limit or _PLAIN_ROWS)
            print(*summary, *table, "", sep="\n", flush=True)
