"""One process that runs several builds in quick succession."""

from pathlib import Path

import pytest

import opctl
from tests.support.checks import assert_share
from tests.support.programs import compile_c, compile_plugin, waiting

pytestmark = pytest.mark.needs_perf


def test_library_reloaded_in_place_is_never_the_empty_file_in_between(cli, scratch):
    overwriter = compile_c(scratch / "overwriter", "overwriter.c", "-ldl")
    builds = [compile_plugin(scratch / f"{name}.so", f"in_{name}") for name in ("first", "other")]
    library = scratch / "lib.so"

    cli("record", "--event", "cpu-clock", "--", overwriter, library, 100, 0.003, *builds)

    rows = opctl.load(cli.session_dir).rows("image")
    assert len({row["build"] for row in rows if row["image"] == str(library)} - {None}) == 2
    symbols = cli.stored("symbol", image=library)
    named = symbols["in_first"] + symbols["in_other"]
    assert_share(symbols["in_first"], named, 0.5, at_least=400)


def test_program_that_runs_another_at_once_is_not_taken_for_it(cli, scratch):
    handoff = compile_c(scratch / "handoff", "handoff.c")
    with compile_c(scratch / "larger", "spin.c").open("ab") as file:
        file.write(bytes(handoff.stat().st_size))
    round_ = "cp handoff app$i; ./app$i ${i}e-5 ./larger 0.001; ./app$i 0.005"

    script = f"for i in {{1..100}}; do {round_}; done"
    cli("record", "--event", "cpu-clock", "--", "bash", "-c", script, cwd=scratch)

    rows = opctl.load(cli.session_dir).rows("image")
    builds = {row["build"] for row in rows if f"{scratch}/app" in row["image"]}
    assert len(builds - {None}) == 1


def test_library_that_was_unloaded_is_not_looked_for_at_every_flush(cli, scratch):
    program = compile_c(scratch / "unloader", "unloader.c", "-ldl")
    daemon = cli.start("--image", program)

    def bytes_read_for_a_step():
        before = daemon.io_counters().read_chars
        process.step()
        cli.client.dump()
        return daemon.io_counters().read_chars - before

    with waiting(program, compile_plugin(scratch / "lib.so", "in_library")) as process:
        amounts = [bytes_read_for_a_step() for _ in range(8)]
        listing = len(Path(f"/proc/{process.pid}/maps").read_bytes())

    assert amounts[1] > listing > min(amounts[2:])
    assert cli.stored("symbol")["in_library"] > 200
