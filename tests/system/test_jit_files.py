"""Callers in generated code, jitdumps and forks, both live and in imported recordings."""

import os
from pathlib import Path

import pytest

from tests.support.checks import wait_until
from tests.support.command import ALICE, FREQUENCY
from tests.support.jit import (
    callers_of_native,
    compile_jit_map,
    folded,
    jit_names,
    removing_maps,
)
from tests.support.perfdata import at_home, record
from tests.support.programs import inside, waiting

pytestmark = pytest.mark.needs_perf

# Each step that runs code takes 0.15 s.
MOST_OF_A_STEP = 0.1 * FREQUENCY
UNNAMED = "[anon]+0x0"
NESTED_JS = """
function inner(n) { return n < 2 ? n : inner(n - 1) + inner(n - 2) }
function outer() { let sum = 0; for (let i = 0; i < 60; i++) sum += inner(27); return sum }
outer()"""


@pytest.fixture(scope="module")
def jit(public):
    return compile_jit_map(public / "jit_map")


def taking(jit, steps, folder):
    return waiting(jit, *steps.split(), cwd=folder)


@pytest.fixture(autouse=True)
def no_maps_left(scratch):
    with removing_maps(scratch):
        yield


@pytest.fixture(params=["live", "imported"])
def profile(request, cli, scratch):
    """Call it to store the samples and stacks of a command and of all that it leaves running."""

    def profile(*command):
        line = "sh", "-c", '"$@" | cat', "sh", *map(str, command)
        if request.param == "live":
            options = "--event", "cpu-clock", "--frequency", FREQUENCY, "--callgraph", "fp"
            cli("record", *options, "--flush-interval", "1h", "--", *line, cwd=scratch)
        else:
            cli("import", record(scratch, line, "-g", "-k", "mono"), env=at_home(scratch))

    return profile


@pytest.mark.parametrize(
    "steps", ["a0=one a1=two c0 c1 c2", "d0=one d1=two c0 c1 c2", "c0 c1 c2 a0=one a1=two"]
)
def test_code_that_only_ever_calls_is_named(cli, jit, profile, steps):
    profile(jit, *steps.split())

    callers = callers_of_native(cli)

    assert callers.keys() == {"one", "two", UNNAMED}
    assert min(callers.values()) > MOST_OF_A_STEP
    assert cli.json("verify")["ok"]
    assert cli.attempt("report", "--by", "process").returncode != 0


@pytest.mark.parametrize(
    ("steps", "names"),
    [
        ("d0=one r0 d1=two r1", {"one", "two"}),
        ("d0=one m0=1 r1", {"one"}),
        ("d0=one r0 e d0=two r0", {None}),
        ("a0=one [ r0 ] z", {"one"}),
        ("d0=one [ r0 ] z", {"one"}),
        ("a0=one [ o r0 ]", {"one"}),
        ("d0=one [ o r0 ]", {"one"}),
        ("a0=one [ a1=two [ o r0 r1 ] ]", {"one", "two"}),
        ("d0=one [ d1=two [ o r0 r1 ] ]", {"one", "two"}),
        ("d0=one [ h r0 r1 ] d0=later d1=later g z", {"one", None}),
        ("a0=one [ r0 a0=own r0 ] z", {None}),
        ("a0=one [ e r0 ] z", {None}),
        ("d0=one [ e r0 ] z", {None}),
        ("a0=one [ e [ r0 ] z ] z", {None}),
        ("a0=one [ e a1=own r1 ] z", {"own"}),
    ],
)
def test_code_has_the_name_that_it_had_when_it_ran(cli, jit, profile, steps, names):
    profile(jit, *steps.split())

    assert jit_names(cli).keys() == names


def test_address_that_is_used_again_never_has_the_other_name(cli, jit, profile):
    profile(jit, "d0=short", "r0", "d0=long", "r0", "r0", "r0")

    names = jit_names(cli)

    assert names["short"] < 0.3 * names.total()
    assert names["long"] < 0.8 * names.total()


def test_import_names_a_reused_address_in_each_time_slice_that_had_one_function(cli, scratch, jit):
    over_a_slice = ["r0"] * 14
    data = record(scratch, [jit, "d0=one", *over_a_slice, "d0=two", *over_a_slice], "-k", "mono")
    cli("import", data, env=at_home(scratch))

    names = jit_names(cli)

    assert {"one", "two"} <= names.keys()
    assert max(names["one"], names["two"]) < 0.55 * names.total()


def test_child_takes_no_name_that_its_parent_lists_later(cli, jit, profile):
    steps = "a0=one [ h r0 r1 ] c2 a0=later a1=later g z"
    profile(jit, *steps.split())

    assert None in jit_names(cli).keys() <= {"one", None}


def test_child_keeps_the_name_that_its_parent_replaces(cli, scratch, jit):
    cli.start("--flush-interval", "1h")
    with taking(jit, "a0=one [ p g o r0 ] h a0=later", scratch) as process:
        cli.client.dump()
        process.finish()
    cli.client.dump()

    assert jit_names(cli).keys() == {"one"}


@pytest.mark.parametrize("listing", ["a0=one", "d0=one"])
def test_child_of_another_owner_inherits_no_names(cli, scratch, jit, listing):
    cli.start()
    with taking(jit, f"{listing} [ u{ALICE} p r0 p ] z", scratch) as process:
        cli.client.dump()
        process.step()
        cli.client.dump()
        process.finish()

    assert cli.stored("image", user=ALICE)["[anon]"] > 0
    assert all(
        name.startswith("[anon]") for name in cli.stored("symbol", user=ALICE, image="[anon]")
    )


def test_address_that_is_used_again_has_each_name_in_its_flush(cli, scratch, jit):
    cli.start("--flush-interval", "1h")
    with taking(jit, "p d0=one r0 p d0=two p r0 r0 m0=1 d2=x p r1 p", scratch) as process:
        for _ in range(4):
            process.step()
            cli.client.dump()

    names = jit_names(cli)
    assert names.keys() == {"one", "two"}
    assert names["two"] == pytest.approx(3 * names["one"], rel=0.3)


def test_dump_that_is_removed_or_older_than_the_daemon_is_read(cli, scratch, jit):
    with taking(jit, "d0=one p r0", scratch) as process:
        cli.start("--flush-interval", "1h")
        cli.client.dump()
        (scratch / f"jit-{process.pid}.dump").unlink()
        process.finish()
    cli.client.dump()

    assert jit_names(cli).keys() == {"one"}


@pytest.mark.parametrize("fault", ["another owner", "another file", "another pid", "unfinished"])
def test_dump_that_is_not_the_processes_own_or_not_whole_gives_no_names(cli, scratch, jit, fault):
    with taking(jit, "d0=one d1=two p r0 p", scratch) as process:
        path = scratch / f"jit-{process.pid}.dump"
        data = path.read_bytes()
        if fault == "another owner":
            os.chown(path, ALICE, ALICE)
        elif fault == "another file":
            path.unlink()
            path.write_bytes(data.replace(b"one", b"bad"))
        else:
            path.write_bytes(
                data[:-1] if fault == "unfinished" else data[:20] + bytes(4) + data[24:]
            )
        cli.start()
        process.step()
        cli.client.dump()

    # The file that the process has mapped is still reached through /proc.
    assert jit_names(cli).keys() == {"one" if fault == "another file" else None}


def test_unfinished_dump_names_a_python_trampoline_since_nothing_replaces_one(cli, scratch, jit):
    with taking(jit, "d0=py::f d1=other d2=torn p r0 r1 p", scratch) as process:
        path = scratch / f"jit-{process.pid}.dump"
        os.truncate(path, path.stat().st_size - 1)
        cli.start()
        process.step()
        cli.client.dump()

    assert jit_names(cli).keys() == {"py::f", None}


def test_late_names_reach_callers_though_the_map_is_removed_at_once(cli, scratch, cgroup, jit):
    daemon = cli.start("--cgroup", cgroup, "--callgraph", "fp", "--flush-interval", "1h")
    with waiting(*inside(cgroup, jit, "p", "c0", "p", "a0=late"), cwd=scratch) as process:
        process.step()
        cli.client.dump()
        assert callers_of_native(cli).keys() == {UNNAMED}
        process.finish()
    path, descriptors = f"/tmp/perf-{process.pid}.map", Path(f"/proc/{daemon.pid}/fd")
    wait_until(lambda: path in map(os.path.realpath, descriptors.iterdir()))
    os.unlink(path)
    cli.client.dump()

    assert callers_of_native(cli).keys() == {"late"}
    assert cli.json("verify")["ok"]


@pytest.mark.parametrize("flag", ["--perf-prof", "--perf-basic-prof"])
def test_node(cli, scratch, profile, flag):
    script = NESTED_JS + "; require('fs').writeFileSync('maps', `/tmp/perf-${process.pid}.map`)"
    profile("node", flag, "--interpreted-frames-native-stack", "-e", script)

    stacks = {stack: n for stack, n in folded(cli).items() if "inner" in stack[-1]}
    under_outer = sum(n for stack, n in stacks.items() if any("outer" in name for name in stack))
    assert under_outer > 0.9 * sum(stacks.values()) > 0.7 * jit_names(cli).total()
