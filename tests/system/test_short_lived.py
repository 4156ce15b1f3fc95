"""Programs that are deleted, rebuilt or overwritten as soon as they have run."""

import shutil
import subprocess
from collections import Counter

import pytest

from tests.support.checks import assert_share
from tests.support.programs import compile_c, compile_plugin, run

pytestmark = pytest.mark.needs_perf


@pytest.fixture
def builds(scratch):
    """Two builds of one size."""
    built = [compile_c(scratch / f"v{n}", "spin.c", f"-DHOT=hot_v{n}") for n in (1, 2)]
    assert built[0].stat().st_size == built[1].stat().st_size
    return built


def record(cli, folder, script, *, prefix=()):
    options = "--event", "cpu-clock", "--frequency", 4000
    cli("record", *options, "--", "bash", "-c", script, cwd=folder, prefix=prefix)


def named_share(symbols):
    assert symbols.total() > 300
    return sum(n for name, n in symbols.items() if "+0x" not in name) / symbols.total()


@pytest.mark.parametrize(
    "round_",
    [
        "cp v1 app$i; ./app$i 0.003; rm app$i",
        "cp v1 app; ./app 0.003; rm app",
        "cp v1 app; ./app 0.003; cp v2 app",
        "cp v1 app; ./app 0.003; cp -p v2 app",
        "cp v1 new; mv new app; ./app 0.003; cp v2 new; mv new app",
    ],
)
def test_program_that_lives_for_3_ms_keeps_its_names(cli, scratch, builds, round_):
    record(cli, scratch, f"for i in {{1..100}}; do {round_}; done")

    symbols = Counter()
    for (image, symbol), samples in cli.stored("image,symbol").items():
        symbols[symbol] += samples * image.startswith(f"{scratch}/app")
    assert symbols["hot_v2"] == 0
    assert named_share(symbols) >= 0.9


def test_large_program_keeps_its_names_if_it_is_deleted(cli, scratch, builds):
    with builds[0].open("ab") as file:
        file.write(bytes(9 << 20))

    record(cli, scratch, "for i in {1..10}; do cp v1 app; ./app 0.02; rm app; done")

    assert cli.stored("symbol")["hot_v1"] > 0.8 * 0.75 * 0.2 * 4000


def test_library_that_is_hard_linked_after_its_run_keeps_its_names(cli, scratch, loader):
    """As conda and perf's cache do. It is too large to be copied."""
    with compile_plugin(scratch / "lib.so", "in_plugin").open("ab") as file:
        file.write(bytes(9 << 20))

    record(cli, scratch, f"{loader} ./lib.so 0.1; ln lib.so linked.so")

    assert named_share(cli.stored("symbol", image=scratch / "lib.so")) >= 0.9


def test_library_overwritten_after_its_run_keeps_its_names(cli, scratch, loader):
    for name in ("first", "other"):
        compile_plugin(scratch / f"{name}.so", f"in_{name}")
    round_ = f"cp first.so lib.so; {loader} ./lib.so 0.02; cp other.so lib.so"

    record(cli, scratch, f"for i in {{1..20}}; do {round_}; done")

    symbols = cli.stored("symbol", image=scratch / "lib.so")
    assert symbols["in_other"] == 0
    assert named_share(symbols) >= 0.9


@pytest.mark.parametrize("seconds", [0.01, 0.3])
def test_two_builds_alternate_where_times_are_whole_seconds(cli, scratch, builds, seconds):
    disk, folder = scratch / "disk", scratch / "mounted"
    folder.mkdir()
    with disk.open("wb") as file:
        file.truncate(16 << 20)
    if not shutil.which("mkfs.ext4"):
        pytest.skip("mkfs.ext4 is not installed")
    run("mkfs.ext4", "-q", "-I", "128", disk, stderr=subprocess.DEVNULL)  # It has no nanoseconds.
    mount = f'mount -o loop {disk} {folder} && exec "$@"'
    in_namespace = "unshare", "-m", "sh", "-c", mount, "sh"
    if subprocess.run([*in_namespace, "true"]).returncode:
        pytest.skip("no loop device can be mounted here")
    both = f"for v in v1 v2; do cp $v {folder}/app; {folder}/app {seconds}; done"

    script = f"for i in {{1..{round(0.6 / seconds)}}}; do {both}; done"
    record(cli, scratch, script, prefix=in_namespace)

    symbols = cli.stored("symbol")
    assert_share(symbols["hot_v1"], symbols["hot_v1"] + symbols["hot_v2"], 0.5, at_least=2500)


def test_file_system_can_be_unmounted_after_a_dump(cli, scratch, builds):
    folder = scratch / "mounted"
    folder.mkdir()
    cli.start()
    run("mount", "-t", "tmpfs", "x", folder)
    try:
        with open(shutil.copy(builds[0], folder), "ab") as file:
            file.write(bytes(9 << 20))  # Too large to copy, so it is pinned.
        run(folder / "v1", 0.1)
        assert cli.dumped("symbol")["hot_v1"] > 0
    finally:
        was_busy = subprocess.run(["umount", folder]).returncode
        if was_busy:
            run("umount", "--lazy", folder)

    assert not was_busy
