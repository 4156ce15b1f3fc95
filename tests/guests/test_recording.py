"""What is left of an unfiltered profile once its module, and then its machine, are gone."""

from pathlib import Path

import pytest

from tests.guests.driving import (
    BUSY_US,
    ENOUGH,
    GuestOpctl,
    assert_split,
    burn,
    load,
    unload,
    wait_until_burnt,
)

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def module(ticker):
    return ticker("ticker", "first")


@pytest.fixture(scope="module")
def cli(booted, share, module):
    """The host's command for the store. The module came from a folder that no longer exists."""
    with booted() as guest:
        cli = GuestOpctl(guest, share)
        cli.start("--separate", "process")
        guest.run(f"mkdir /run/scratch; cp {module} /run/scratch")
        load(guest, Path("/run/scratch", module.name), f"timer_us={BUSY_US}")
        guest.run("rm -r /run/scratch")
        wait_until_burnt(guest, module)
        # Once the daemon has caught up, the timer interrupts little but the idle task.
        cli.control("dump")
        for _ in range(3):
            burn(guest, module)
        unload(guest, module)
        cli.control("shutdown")
        return cli.copy_out()


def line_of(module, text):
    """Return FILE:LINE, as a report has it, for the module's source line with this text."""
    source = module.with_suffix(".c")
    return f"{source}:{source.read_text().splitlines().index(text) + 1}"


def test_module_is_named_on_a_machine_with_another_kernel(cli):
    assert_split(cli.stored("image,symbol"), "[ticker]", "first")


def test_names_are_the_same_after_a_reboot(cli, guest, share):
    in_guest = GuestOpctl(guest, share, cli.session_dir).symbols()

    assert_split(in_guest, "[ticker]", "first")
    on_host = cli.stored("image,symbol")
    assert {key: n for key, n in in_guest.items() if key[0] == "[kernel]"} == {
        key: n for key, n in on_host.items() if key[0] == "[kernel]"
    }


def test_kernel_has_the_names_of_the_machine_that_recorded(cli):
    found = cli.stored("image,symbol")

    # Debian's kernel has this function, and every program that starts spends time in it.
    assert found["[kernel]", "do_user_addr_fault"] > 0
    in_kernel = {symbol: n for (image, symbol), n in found.items() if image == "[kernel]"}
    unnamed = sum(n for symbol, n in in_kernel.items() if "+0x" in symbol)
    assert unnamed < 0.05 * sum(in_kernel.values())


def test_idle_loop_is_filtered_but_a_timer_on_an_idle_cpu_is_stored(cli):
    found = cli.stored("pid,app,image,symbol")

    assert found[0, "[kernel]", "[ticker]", "first_hot"] > 0.75 * ENOUGH
    assert cli.json("report")["accounting"]["filtered_idle"] > 0
    of_idle_task = {symbol for pid, _, _, symbol in found if pid == 0}
    assert not of_idle_task & {"do_idle", "default_idle", "native_safe_halt", "pv_native_safe_halt"}


@pytest.mark.parametrize("option", ["image_path", "debug_file"])
def test_module_has_lines_given_its_file(cli, module, option):
    given = {option: module.parent if option == "image_path" else module}

    found = cli.stored("symbol,line", image="[ticker]", **given)

    by_symbol = cli.stored("symbol", image="[ticker]")
    assert found["first_hot", line_of(module, "BURNER(HOT)")] == by_symbol["first_hot"] > ENOUGH
    assert found["first_cold", line_of(module, "BURNER(COLD)")] == by_symbol["first_cold"] > 0


def test_file_of_a_rebuilt_module_gives_no_lines(cli, ticker):
    rebuilt = ticker("ticker", "second")

    found = cli.stored("symbol,line", image="[ticker]", image_path=rebuilt.parent)

    assert "first_hot" in {symbol for symbol, _ in found}
    assert not [line for _, line in found if "ticker.c" in str(line)]


def test_module_is_annotated_given_its_file(cli, module):
    options = "--image", "[ticker]", "--debug-file", module, "--source", "--assembly"

    (function,) = cli.json("annotate", *options, "first_hot")["functions"]

    (listing,) = function["source"]
    assert [line["text"] for line in listing["lines"] if line["samples"]] == ["BURNER(HOT)"]
    assert sum(step["samples"] for step in function["assembly"]) == function["samples"] > ENOUGH
    assert any(step["text"].startswith("imul") for step in function["assembly"])


def test_kernel_has_lines_and_assembly_given_vmlinux(cli, kernel):
    options = "--image", "[kernel]", "--vmlinux", kernel.vmlinux()

    rows = cli.json("report", *options, "--by", "symbol,line")["rows"]
    annotation = cli.json("annotate", *options, "--source", "--assembly", "do_user_addr_fault")

    lines = [row["line"] for row in rows if row["symbol"] == "do_user_addr_fault"]
    assert any("arch/x86/mm/fault.c:" in line for line in lines)
    (function,) = annotation["functions"]
    assert function["assembly"][0]["file"].endswith("arch/x86/mm/fault.c")
    assert sum(step["samples"] for step in function["assembly"]) == function["samples"] > 0
