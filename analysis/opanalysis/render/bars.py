"""Shows the progress of long work on standard error, and leaves no trace of it."""

import threading
import time
from typing import TYPE_CHECKING

from opcore.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_DELAY_SECONDS = 0.5


class Bars:
    """A progress listener. Work that ends soon shows nothing, and never pays for importing rich."""

    def __init__(self, timeout_seconds: float = _DELAY_SECONDS) -> None:
        self._due = time.monotonic() + timeout_seconds
        self._lock = threading.Lock()
        self._work: dict[str, tuple[int, int]] = {}
        self._timer: threading.Timer | None = None
        self._display: Progress | None = None
        self._tasks: dict[str, TaskID] = {}

    def __call__(self, doing: str, done: int, total: int) -> None:
        with self._lock:
            if done < total:
                self._work[doing] = done, total
            else:
                self._work.pop(doing, None)
            if self._display:
                self._draw(self._display)
            if not self._work:
                self._hide()
            elif not self._timer:
                # A timer, because a single step, such as one large debug file, can be the wait.
                self._timer = threading.Timer(self._due - time.monotonic(), self._show)
                self._timer.daemon = True
                self._timer.start()

    def _show(self) -> None:
        with self._lock:
            if self._display or not self._work:
                return
            from rich.console import Console
            from rich.progress import Progress

            self._display = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._draw(self._display)
            self._display.start()

    def _draw(self, display: "Progress") -> None:
        for doing in self._tasks.keys() - self._work.keys():
            display.remove_task(self._tasks.pop(doing))
        for doing, (done, total) in self._work.items():
            if doing not in self._tasks:
                from rich.markup import escape

                self._tasks[doing] = display.add_task(escape(printable(doing)), total=None)
            display.update(self._tasks[doing], completed=done, total=total if total > 1 else None)

    def _hide(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._display:
            self._display.stop()
        self._timer = self._display = None
