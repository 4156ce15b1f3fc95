"""Modules that come and go while the daemon runs."""

import json

import pytest

from tests.guests.driving import ENOUGH, GuestOpctl, assert_split, burn, load, load_at, unload

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def cli(guest, share):
    """One daemon for all the tests, as starting takes long. It keeps their modules alone."""
    cli = GuestOpctl(guest, share)
    # The ring has room for the minutes that the daemon may be stalled on a busy host.
    cli.start("--image", "[ticker],[other]", "--buffer-size", "16M")
    yield cli
    cli.control("shutdown")


@pytest.fixture(autouse=True)
def _clean_up_after_failure(request, guest, cli):
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed > failures:
        guest.run("for name in ticker other; do /run/busybox rmmod $name || true; done")
        cli.new_samples()


def with_prefix(counts, prefix):
    return sum(samples for (_, symbol), samples in counts.items() if symbol.startswith(prefix))


def test_module_is_named_while_it_is_loaded_and_afterwards(guest, cli, ticker):
    module = ticker("ticker", "first")
    load(guest, module)
    burn(guest, module)
    cli.control("dump")
    while_loaded = cli.symbols()
    burn(guest, module)
    unload(guest, module)

    assert_split(while_loaded, "[ticker]", "first")
    assert_split(cli.new_samples() - while_loaded, "[ticker]", "first")


@pytest.mark.parametrize("name", ["ticker", "other"], ids=["rebuilt", "another"])
def test_successor_at_the_same_address_has_its_own_names(guest, cli, ticker, name):
    first, second = ticker("ticker", "first"), ticker(name, "second")
    address = load(guest, first)
    burn(guest, first)
    unload(guest, first)
    assert_split(cli.new_samples(), "[ticker]", "first")

    load_at(guest, second, address)
    burn(guest, second)
    unload(guest, second)

    found = cli.new_samples()
    assert_split(found, f"[{name}]", "second")
    assert with_prefix(found, "first_") == 0


def test_module_swapped_while_the_daemon_is_stalled_is_never_misnamed(guest, cli, ticker):
    first, second = ticker("ticker", "first"), ticker("ticker", "second")
    daemon = json.loads(cli.control("status", "--json"))["pid"]
    address = load(guest, first)
    burn(guest, first)
    assert_split(cli.new_samples(), "[ticker]", "first")

    guest.run(f"kill -STOP {daemon}")
    try:
        unload(guest, first)
        load_at(guest, second, address)
        burn(guest, second)
    finally:
        guest.run(f"kill -CONT {daemon}")
    during = cli.new_samples()
    burn(guest, second)
    unload(guest, second)

    assert with_prefix(during, "first_") == 0
    assert with_prefix(during, "[unknown module]") > ENOUGH
    assert_split(cli.new_samples(), "[ticker]", "second")


def test_cpu_clock_cannot_see_an_hrtimer_callback(guest, cli, ticker):
    module = ticker("ticker", "first")
    load(guest, module)
    burn(guest, module, "hrtimer")
    burn(guest, module)
    unload(guest, module)

    found = cli.new_samples()

    assert_split(found, "[ticker]", "first")
    assert found["[ticker]", "with_interrupts_off"] == found["[ticker]", "on_hrtimer"] == 0


def test_module_from_before_the_start_is_named(guest, share, ticker):
    module = ticker("other", "second")
    load(guest, module)
    late = GuestOpctl(guest, share, "/var/lib/opctl-late")
    late.start("--image", "[other]")
    burn(guest, module)
    unload(guest, module)
    late.control("shutdown")

    assert_split(late.copy_out().stored("image,symbol"), "[other]", "second")
