"""`opctl top`, through a pipe and in tmux."""

import json
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support.checks import assert_refused, assert_share, wait_until
from tests.support.command import ALICE, OPCTL, has_ended, unprivileged
from tests.support.programs import waiting
from tests.support.terminal import terminal_in

pytestmark = pytest.mark.needs_perf


@pytest.fixture
def busy(spin):
    with subprocess.Popen([spin, "300"]) as process:
        yield process
        process.kill()


@pytest.fixture
def terminal(scratch):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with terminal_in(scratch) as opened:
        yield opened


def frames_of(cli, *arguments, **options):
    return list(map(json.loads, cli("top", "--json", *arguments, **options).splitlines()))


def open_top(terminal, cli):
    line = OPCTL, "top", "--session-dir", cli.session_dir, "--interval", "200ms"
    terminal.press("before=$(stty -g)", "Enter")
    terminal.enter(*line, then='echo "status $? $(test $before = $(stty -g) && echo restored)"')
    terminal.shows("q quit")


def test_symbols_follow_the_split_without_a_dump(cli, busy):
    cli.start("--flush-interval", "1h")

    frames = frames_of(cli, "--by", "symbol", "--total", "--interval", "500ms", "-n", 4)

    samples = {row["symbol"]: row["samples"] for row in frames[-1]["rows"]}
    assert len(frames) == 4
    assert_share(samples["hot"], samples["hot"] + samples["cold"], 0.75, at_least=200)
    assert cli.client.status()["samples"]["stored"] == 0


def test_plain_frames_are_filtered_and_escaped(cli, scratch, spin, busy):
    odd = shutil.copy(spin, scratch / "odd\x1b[2J")
    cli.start()
    with waiting(odd, 300, "wait") as other:
        print(file=other.process.stdin, flush=True)

        text = cli("top", "--image", odd, "-n", 2)

    assert text.count("100.0%") == text.count(rf"{scratch}/odd\x1b[2J") == 2
    assert "\x1b" not in text


def test_ordinary_user_sees_their_own_symbols_alone(cli, scratch, spin, busy):
    own = shutil.copy(spin, scratch / "own")
    cli.start()
    with waiting(*unprivileged(ALICE), own, 300, "wait") as process:
        print(file=process.process.stdin, flush=True)

        (frame,) = frames_of(cli, "--by", "symbol", "-n", 1, prefix=unprivileged(ALICE))

    assert {row["app"] for row in frame["rows"]} == {str(own)}
    assert frame["rows"][0]["symbol"] == "hot"


def test_daemon_that_only_counts_shows_its_counters(cli, spin, busy):
    cli("start", "--image", spin, "--count", "task-clock")

    heading, _, row = cli("top", "-n", 1).strip().splitlines()

    assert heading == "Live totals"
    assert row.split()[1:3] == ["task-clock", str(spin)]


def test_refusals(cli):
    assert_refused(cli.attempt("top"), 3, "no daemon")
    cli.start()
    assert_refused(cli.attempt("top", "--interval", "0"), 2, "out of range")
    assert_refused(cli.attempt("top", "--iterations", "0"), 2, "1 or more")
    assert_refused(cli.attempt("top", "--event", "cycles"), 2, "choose cpu-clock")


def test_keys_and_resizing(cli, terminal, spin, busy):
    cli.start("--event", "cpu-clock,page-faults")
    open_top(terminal, cli)
    terminal.shows("by app", "cpu-clock", "100.0%", str(spin))

    terminal.press("s")
    terminal.shows("by symbol", " hot\n", " cold\n")
    terminal.press("p")
    paused = terminal.shows("[paused]")
    received = cli.client.status()["samples"]["received"]
    wait_until(lambda: cli.client.status()["samples"]["received"] > received + 2000)
    terminal.press("a")
    terminal.shows("by app")
    terminal.press("s")
    assert terminal.shows("by symbol") == paused

    terminal.press("p", "e")
    assert "paused" not in terminal.shows("page-faults")
    terminal.press("c")
    terminal.shows("Live totals", "estimate")
    terminal.press("e", "t", "Tab")
    terminal.shows("[total]", "by app", "cpu-clock")

    for width, height in (2, 1), (40, 8), (120, 30):
        terminal.tmux("resize-window", "-x", width, "-y", height)
        wait_until(lambda last=height - 1: terminal.screen().split("\n")[last].startswith("q"))
    terminal.shows(str(spin), "p pause")


def test_it_outlasts_the_daemon(cli, terminal, spin, busy):
    cli.start()
    open_top(terminal, cli)

    cli("stop")
    terminal.shows("The daemon is stopped")
    cli("shutdown")
    terminal.shows("no daemon is running", "Trying again")
    cli.start()
    terminal.shows("100.0%", str(spin))


@pytest.mark.parametrize(("how", "status"), [("q", 0), ("C-c", 130), (signal.SIGTERM, 143)])
def test_terminal_is_restored(cli, terminal, how, status):
    cli.start()
    terminal.enter("trap", ":", "INT")  # Or the shell would drop the rest of its line.
    open_top(terminal, cli)

    if isinstance(how, str):
        terminal.press(how)
    else:
        (top,) = psutil.Process(int(terminal.ask("pane_pid"))).children()
        top.send_signal(how)

    assert "Traceback" not in terminal.shows(f"status {status} restored")
    assert (terminal.ask("alternate_on"), terminal.ask("cursor_flag")) == ("0", "1")


def test_it_ends_with_its_terminal(cli, terminal):
    cli.start()
    open_top(terminal, cli)
    (top,) = psutil.Process(int(terminal.ask("pane_pid"))).children()

    terminal.tmux("respawn-pane", "-k")

    wait_until(lambda: has_ended(top))
