"""Programs that are built again and again on a file server whose clock is wrong."""

import shutil

import pytest

from tests.support.command import Opctl
from tests.support.fuse import named_share, serving, shell, with_fuse_device
from tests.support.programs import compile_c, compile_plugin, run, waiting

pytestmark = pytest.mark.needs_perf
YEAR = 365 * 86400


@pytest.fixture
def on_server(scratch):
    """Call it with a skew in seconds, for a prefix under which `scratch`/home is a server's."""
    for name in ("backing", "home"):
        (scratch / name).mkdir()
    served = scratch / "backing", scratch / "home", "-o", "attr_timeout=0"
    return lambda skew: (*with_fuse_device(scratch), *serving(*served, skew=skew))


@pytest.mark.parametrize("skew", [40, YEAR, -40, -YEAR])
def test_short_programs_keep_their_names_after_each_build(cli, scratch, loader, on_server, skew):
    for n in (1, 2):
        compile_c(scratch / f"app{n}", "spin.c", f"-DHOT=hot_v{n}")
        compile_plugin(scratch / f"lib{n}", f"in_v{n}")
    # Each build has a loader of its own, so that a name from the other build would show.
    script = f"""
        for n in 1 2 1 2; do
            cp app$n home/app; cp lib$n home/lib.so; cp {loader} loader$n
            for _ in $(seq 40); do home/app 0.002; ./loader$n home/lib.so 0.002; done
        done
    """
    options = "--event", "cpu-clock", "--frequency", 4000

    cli("record", *options, "--", *shell(script), cwd=scratch, prefix=on_server(skew))

    assert named_share(cli.stored("symbol", image=scratch / "home/app")) >= 0.9
    assert named_share(cli.stored("symbol", image=scratch / "home/lib.so")) >= 0.9
    assert cli.stored("symbol", image=scratch / "loader1")["in_v2"] == 0
    assert cli.stored("symbol", image=scratch / "loader2")["in_v1"] == 0


@pytest.mark.parametrize("skew", [-40, -3600, 3600])
def test_build_that_came_after_an_unseen_run_gives_it_no_names(public, scratch, on_server, skew):
    for n in (1, 2):
        compile_c(scratch / f"app{n}", "spin.c", f"-DHOT=hot_v{n}")
    shutil.copy(scratch / "app1", scratch / "backing/app")
    app, cli = scratch / "home/app", Opctl(scratch / "session", f"{public}/*")
    with waiting(*on_server(skew), *shell("echo ready; read _")) as holder:
        enter = "nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"
        try:
            daemon = cli.start(prefix=enter)
            daemon.suspend()
            run(*enter, app, 0.1)
            run(*enter, "cp", scratch / "app2", app)
            daemon.resume()

            symbols = cli.dumped("symbol", image=app)
        finally:
            cli.clean_up()
            holder.finish()

    assert symbols.total() > 200
    assert symbols["hot_v2"] == 0
