"""The full-screen view, with its keys."""

import contextlib
import curses
import math
import os
import signal
import textwrap
import time
from typing import NoReturn

from opanalysis.live.text import Page, page_of
from opanalysis.live.view import COUNTERS, Update, View
from opcore.errors import OpctlError
from opcore.text import printable

_HELP = "q quit  a app  s symbol  i image  c counters  e event  t total  p pause"
_VIEW_KEYS = {ord("a"): "app", ord("s"): "symbol", ord("i"): "image", ord("c"): COUNTERS}
_FIRST_UPDATE_SECONDS = 0.25


def is_possible() -> bool:
    """Whether there is a terminal, of a kind that can move its cursor."""
    if not (os.isatty(0) and os.isatty(1)):
        return False
    try:
        curses.setupterm()
    except curses.error:
        return False
    return bool(curses.tigetstr("cup"))


def show(view: View, interval: float) -> None:
    """Show the view until the user quits. However it ends, the terminal is restored."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, _leave)
    # Restoring a terminal that has hung up fails, and there is nobody to tell.
    try:
        curses.wrapper(lambda window: _Screen(window, view).run(interval))
    except curses.error:
        if os.isatty(0):
            raise


def _leave(number: int, _: object) -> NoReturn:
    raise SystemExit(128 + number)


class _Screen:
    def __init__(self, window: curses.window, view: View) -> None:
        self._window = window
        self._view = view
        self._shown = self._compose()
        self._first_row = 0
        # Not every terminal can do these.
        with contextlib.suppress(curses.error):
            curses.use_default_colors()
        with contextlib.suppress(curses.error):
            curses.curs_set(0)

    def run(self, interval: float) -> None:
        due = time.monotonic() + min(interval, _FIRST_UPDATE_SECONDS)
        while os.isatty(0):
            self._draw()
            self._window.timeout(max(math.ceil(1000 * (due - time.monotonic())), 0))
            key = self._window.getch()
            if key in (ord("q"), ord("Q")):
                return
            self._press(key)
            if time.monotonic() >= due:
                self._poll()
                due = time.monotonic() + interval

    def _press(self, key: int) -> None:
        page = max(self._window.getmaxyx()[0] - 6, 1)
        steps = {curses.KEY_UP: -1, curses.KEY_DOWN: 1, curses.KEY_PPAGE: -page}
        steps |= {curses.KEY_NPAGE: page, curses.KEY_HOME: -self._first_row}
        if key in steps:
            self._first_row += steps[key]
        elif key in (ord("p"), ord(" ")):
            self._view.toggle_pause()
        elif self._choose(key):
            self._first_row = 0
            self._shown = self._compose()

    def _choose(self, key: int) -> bool:
        """Apply a key to the view, and return whether it had an effect."""
        if key in _VIEW_KEYS:
            self._view.by = _VIEW_KEYS[key]
        elif key == ord("\t"):
            self._view.next_view()
        elif key == ord("e"):
            self._view.next_event()
        elif key == ord("t"):
            self._view.is_total = not self._view.is_total
        else:
            return False
        return True

    def _poll(self) -> None:
        try:
            self._view.feed.poll()
        except OpctlError as error:
            if not self._view.frozen:
                self._shown = error
        else:
            if not self._view.frozen:
                self._shown = self._compose()

    def _compose(self) -> Update | OpctlError:
        try:
            return self._view.update()
        except OpctlError as error:
            return error

    def _page(self, height: int, width: int) -> Page:
        if isinstance(self._shown, OpctlError):
            parts = self._shown.message, self._shown.hint or ""
            lines = [line for part in parts for line in textwrap.wrap(printable(part), width)]
            return Page(["Trying again.", *lines], [])
        room = max(height - len(page_of(self._shown, 1).summary) - 3, 1)
        self._first_row = max(min(self._first_row, len(self._shown["rows"]) - room), 0)
        return page_of(self._shown, room, self._first_row)

    def _draw(self) -> None:
        height, width = self._window.getmaxyx()
        summary, table = self._page(height, width)
        marks = " [total]" * self._view.is_total + " [paused]" * bool(self._view.frozen)
        lines = [(f"opctl top{marks}: {summary[0]}", curses.A_BOLD)]
        lines += [(line, curses.A_NORMAL) for line in (*summary[1:], "")]
        lines += [(line.ljust(width), curses.A_REVERSE) for line in table[:1]]
        lines += [(line, curses.A_NORMAL) for line in table[1:]]
        self._window.erase()
        for y, (line, style) in [*enumerate(lines[: height - 1]), (height - 1, (_HELP, 0))]:
            self._put(y, line[:width], style)
        self._window.refresh()

    def _put(self, y: int, line: str, style: int) -> None:
        encoding = self._window.encoding
        # Inserting never wraps, however wide the characters. It fails if the window just shrank.
        with contextlib.suppress(curses.error):
            self._window.insstr(y, 0, line.encode(encoding, "replace").decode(encoding), style)
