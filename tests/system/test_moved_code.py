"""Code that is not where the kernel's records say: moved, copied, or overwritten while mapped."""

import pytest

from tests.support.command import FREQUENCY
from tests.support.programs import compile_c, compile_plugin, waiting

pytestmark = pytest.mark.needs_perf

STEP = 0.3 * FREQUENCY


@pytest.fixture(scope="module")
def mover(public):
    return compile_c(public / "mover", "mover.c", "-ldl")


@pytest.fixture
def libraries(scratch):
    return [compile_plugin(scratch / f"lib{n}.so", f"in_{n}") for n in ("first", "second")]


@pytest.mark.parametrize("how", ["copy", "huge", "moved-copy"])
@pytest.mark.parametrize("daemon_first", [True, False])
def test_text_copied_to_other_pages_is_still_the_programs(cli, scratch, mover, how, daemon_first):
    options = "--image", mover, "--dependents", "none"
    if daemon_first:
        cli.start(*options)
    with waiting(mover, how, cwd=scratch) as process:
        cli.start(*options)
        process.step()

        places = cli.dumped("image,symbol")

    assert places[str(mover), "moved"] > 0.9 * places.total() > 0.5 * STEP


def test_other_code_in_place_of_text_takes_none_of_its_names(cli, mover):
    cli.start()
    with waiting(mover, "other") as process:
        process.step()

        assert cli.dumped("symbol")["moved"] == 0
    assert cli.stored("image")["[anon]"] > 0.5 * STEP


def test_code_moved_over_a_library_that_has_run_takes_none_of_its_names(cli, mover, libraries):
    cli.start("--flush-interval", "1h")
    with waiting(mover, "over", *libraries) as process:
        process.step()
        before = cli.dumped("symbol")
        process.step()
        cli.client.dump()
        process.step()
        after = cli.dumped("symbol")

    assert after["in_first"] <= before["in_first"]
    assert after["in_second"] > 0.5 * STEP
    assert after.total() > 2 * STEP


def test_code_moved_to_a_new_place_gets_its_names(cli, mover, libraries):
    cli.start()
    with waiting(mover, "away", libraries[0]) as process:
        process.step()
        cli.client.dump()
        process.step()

        assert cli.dumped("symbol")["in_first"] > 0.5 * STEP


def test_library_patched_while_it_is_mapped_loses_its_old_names(cli, scratch, libraries):
    patched = libraries[0].read_bytes().replace(b"in_first", b"in_patch")
    source = scratch / "holder.c"
    source.write_text(
        "#include <stdio.h>\nvoid run(double);\nint main() { char line[9];\n"
        'while (puts("ready"), fflush(stdout), fgets(line, 9, stdin)) run(0.3); }'
    )
    holder = compile_c(scratch / "holder", source, libraries[0])
    cli.start("--flush-interval", "1h")
    with waiting(holder) as process:
        process.step()
        before = cli.dumped("symbol")
        with libraries[0].open("r+b") as file:  # Truncating it would crash the process.
            file.write(patched)
        process.step()
        cli.client.dump()
        process.step()
        after = cli.dumped("symbol")

    assert after["in_first"] == before["in_first"] > 0.5 * STEP
    assert after["in_patch"] > 0.5 * STEP
