"""No user can cost another their names, their stacks or their time."""

import shutil
import subprocess
from collections import Counter

import pytest

from tests.faults.mounts import confined
from tests.support.checks import wait_until
from tests.support.command import ALICE, BOB, FREQUENCY, unprivileged
from tests.support.programs import compile_c, inside, run, waiting

pytestmark = pytest.mark.needs_perf

SYMBOLS = 150_000


@pytest.fixture(scope="module")
def large(public):
    """A program with as many functions as a large test binary has."""
    source = public / "large.s"
    functions = (f".type f{n},%function\nf{n}: nop\n.size f{n},.-f{n}\n" for n in range(SYMBOLS))
    source.write_text("".join(functions) + '.section .note.GNU-stack,"",%progbits\n')
    return compile_c(public / "large", "spin.c", source)


def distinct_copies(program, folder, count):
    for number in range(count):
        with open(shutil.copy(program, folder / f"test{number}"), "ab") as file:
            file.write(b"%d" % number)
        yield folder / f"test{number}"


def run_short_programs(uid, program, folder, prefix=()):
    """Run 40 copies of a program, deleting each as soon as it has run."""
    (folder := folder / f"short{uid}").mkdir()
    shutil.chown(folder, uid)
    script = f"for i in {{1..40}}; do cp {program} app$i; ./app$i 0.01; rm app$i; done"
    run(*prefix, *unprivileged(uid), "bash", "-c", script, cwd=folder)
    return folder


def named_share(cli, uid, folder):
    named = Counter()
    for (image, symbol), samples in cli.stored("image,symbol", user=uid).items():
        named["+0x" not in symbol] += samples * image.startswith(f"{folder}/")
    assert named.total() > 500
    return named[True] / named.total()


def inspector_seconds(daemon):
    return sum(sum(child.cpu_times()[:2]) for child in daemon.children())


def test_one_users_large_programs_cost_another_no_names_and_no_wait(cli, scratch, large, spin):
    programs = list(distinct_copies(large, scratch, 70))
    daemon = cli.start("--flush-interval", "1h")
    script = "; ".join(f"{program} 0.01" for program in programs)
    run(*unprivileged(ALICE), "sh", "-c", script)
    folder = run_short_programs(BOB, spin, scratch)

    cli.client.dump()

    # The dump has not waited for her backlog, which is still being worked on.
    after_dump = inspector_seconds(daemon)
    wait_until(lambda: inspector_seconds(daemon) > after_dump + 0.5)
    assert named_share(cli, BOB, folder) >= 0.9
    last = cli.stored("symbol", user=ALICE, image=programs[-1])
    assert last["hot"] > 0  # Its build is known, so the file itself names it.


def test_samples_that_a_flush_does_not_wait_for_get_their_kept_names_later(cli, scratch, large):
    programs = list(distinct_copies(large, scratch, 12))
    cli.start("--flush-interval", "100ms")
    run(*unprivileged(ALICE), "sh", "-c", "; ".join(f"{p} 0.02" for p in programs))
    for program in programs:
        program.unlink()

    wait_until(lambda: cli.client.status()["samples"]["pending"] == 0, 120)

    named = {image for image, symbol in cli.stored("image,symbol") if symbol == "hot"}
    assert named == set(map(str, programs))


def test_binary_on_a_hung_mount_costs_another_user_no_names(scratch, public, spin):
    with confined(scratch / "hung", f"{public}/*") as node, node.served_by_fuse() as server:
        mount, node.session_dir = node.session_dir, scratch / "session"
        node.client.session_dir = str(node.session_dir)
        (scratch / "backing").chmod(0o755)
        shutil.copy(spin, scratch / "backing/app")
        with waiting(*node.enter, *unprivileged(ALICE), mount / "app", 0.2, "wait") as stuck:
            stuck.step()  # From here on it needs nothing more of its file.
            node.start()
            server.suspend()
            stuck.step()
            folder = run_short_programs(BOB, spin, scratch)

            node("dump")

            assert named_share(node, BOB, folder) >= 0.9
            assert node.stored("image", user=ALICE)[str(mount / "app")] > 0.1 * FREQUENCY
            server.resume()


def test_huge_perf_map_costs_another_user_no_jit_names(cli, scratch):
    jit = compile_c(scratch / "jit", "jit.c")
    cli.start("--flush-interval", "1h")
    with (
        waiting(*unprivileged(ALICE), jit, 1, "early") as heavy,
        waiting(*unprivileged(BOB), jit, 1, "early") as light,
    ):
        maps = [f"/tmp/perf-{process.pid}.map" for process in (heavy, light)]
        try:
            with open(maps[0], "r+b") as file:
                file.seek(0, 2)
                file.write(b"1 1 x\n" * 20_000_000)
            heavy.step()
            light.step()
            cli.client.dump()
        finally:
            run("rm", *maps)

    assert cli.stored("symbol", user=BOB)["jitted 0"] > 0.2 * FREQUENCY


def test_deep_varied_stacks_cost_another_user_no_stacks(cli, scratch, cgroup, spin):
    maze = compile_c(scratch / "maze", "maze.c")
    cli.start("--cgroup", cgroup, "--callgraph", "dwarf", "--frequency", 2000)
    with subprocess.Popen(map(str, inside(cgroup, *unprivileged(ALICE), maze, 60))) as heavy:
        try:
            wait_until(lambda: cli.client.status()["samples"]["received"] > 6000)
            run(*inside(cgroup, *unprivileged(BOB), spin, 1))
            cli.client.dump()
        finally:
            heavy.kill()

    (stacks,) = cli.json("report", "--user", BOB, "--image", spin)["stacks"]
    assert stacks["samples"] > 1000
    assert stacks["truncated_percent"] < 5
