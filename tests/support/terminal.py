"""A shell in a tmux server of its own."""

import contextlib
import os
import shlex

from tests.support.checks import wait_until
from tests.support.programs import run


class Terminal:
    def __init__(self, folder):
        self._environment = {"PATH": os.environ["PATH"], "TMUX_TMPDIR": str(folder), "PS1": "$ "}
        self._environment["LANG"] = "C.UTF-8"

    def tmux(self, *arguments):
        return run("tmux", "-L", "test", "-f", os.devnull, *arguments, env=self._environment)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, *command, then=":"):
        self.press(f"{shlex.join(map(str, command))}; {then}", "Enter")

    def ask(self, variable):
        return self.tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def shows(self, *phrases):
        """Wait until the screen shows all the phrases, and return it."""

        def matching():
            screen = self.screen()
            return all(phrase in screen for phrase in phrases) and screen

        try:
            return wait_until(matching, 30)
        except AssertionError:
            raise AssertionError(f"{phrases} never came:\n{self.screen()}") from None


@contextlib.contextmanager
def terminal_in(folder):
    terminal = Terminal(folder)
    terminal.tmux("new-session", "-d", "-x", 100, "-y", 24, "sh", "-i")
    try:
        yield terminal
    finally:
        terminal.tmux("kill-server")
