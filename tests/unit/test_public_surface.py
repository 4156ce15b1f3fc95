"""What programs rely on, as lines in tests/fixtures/public. Each stays true in every release.

Additions pass, and `--update-golden` adds their lines to the promise. It never removes one.
A line with `requires` works the other way round: what was released may gain no such line.
"""

import argparse
import inspect
import json
import subprocess
from pathlib import Path

import pytest

import opctl
from opanalysis.dimensions import DIMENSIONS
from opcore import errors, protocol
from opcore.settings import SETTINGS
from opctld.server import commands, descriptor_passing
from packager.programs import find_programs
from tests.support.binaries import functions_of, store_samples
from tests.support.command import Opctl
from tests.support.programs import compile_c, run

FIXTURES = Path(__file__).parents[1] / "fixtures"
REQUIRES = " requires "
METHODS = {
    "Client": "__init__ __enter__ __exit__ start status counters dump reload stop shutdown reset "
    "save remove pause resume paused close",
    "Profile": "rows report tree imbalance calls",
}
# What is below these depends on the machine, or on what ran.
VARYING = {"reasons", "metrics", "masks"}


def broken(promised, found):
    """A line is `subject: fact`."""
    subjects = {line.partition(": ")[0] for line in promised}
    gone = {line for line in promised - found if REQUIRES not in line}
    demanded = {
        line
        for line in found - promised
        if REQUIRES in line and line.partition(": ")[0] in subjects
    }
    return sorted(gone | demanded)


@pytest.fixture
def keeps(request):
    def check(name, lines):
        path, found = FIXTURES / "public" / f"{name}.txt", set(lines)
        promised = set(path.read_text().splitlines())
        assert broken(promised, found) == []
        if request.config.getoption("--update-golden"):
            path.write_text("".join(f"{line}\n" for line in sorted(promised | found)))
        assert path.stat().st_size, "nothing is promised"

    return check


def signature_of(subject, function):
    yield f"{subject}: exists"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, one in enumerate(parameters, 1):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield f"{subject}: takes any {one.kind.description}"
            continue
        if one.kind != one.POSITIONAL_ONLY:
            yield f"{subject}: keyword {one.name}"
        if one.kind != one.KEYWORD_ONLY:
            yield f"{subject}: argument {position} is {one.name}"
        if one.default is one.empty:
            yield f"{subject}: requires {one.name}"
        else:
            yield f"{subject}: default {one.name}={one.default!r}"


def flags_of(subject, parser, *, with_hidden=True):
    yield f"{subject}: exists"
    operands = [action for action in parser._actions if not action.option_strings]
    for position, action in enumerate(operands, 1):
        yield f"{subject}: operand {position}"
        if action.nargs in ("*", "+", argparse.REMAINDER):
            yield f"{subject}: operand {position} repeats"
        if action.nargs in (None, "+"):
            yield f"{subject}: requires operand {position}"
    for action in parser._actions:
        for flag in (
            action.option_strings if with_hidden or action.help != argparse.SUPPRESS else ()
        ):
            if action.nargs in (0, "?", "*"):
                yield f"{subject}: {flag}"
            if action.nargs != 0:
                yield from (f"{subject}: {flag} {value}" for value in action.choices or ["VALUE"])
            if action.required:
                yield f"{subject}: requires {action.dest}"


def keys_of(subject, value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from keys_of(subject, item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{subject}: {path}.{key}"
            if key not in VARYING:
                yield from keys_of(subject, item, f"{path}.{key}")


@pytest.mark.parametrize(
    ("later", "is_compatible"),
    [
        (lambda name, image=None, *, idle=False: 0, True),
        (lambda name, image=None, job=None, *, idle=False, new=1: 0, True),
        (lambda name="current", image=None, idle=False: 0, True),
        (lambda name, image=None: 0, False),
        (lambda name, images=None, *, idle=False: 0, False),
        (lambda name, job=None, image=None, *, idle=False: 0, False),
        (lambda name, image=None, *, idle=True: 0, False),
        (lambda name, image=None, *, idle=False, new: 0, False),
    ],
)
def test_only_additions_pass(later, is_compatible):
    promised = set(signature_of("f", lambda name, image=None, *, idle=False: 0))

    assert (broken(promised, set(signature_of("f", later))) == []) == is_compatible


def test_python(keeps):
    lines = [f"opctl: {name}" for name in opctl.__all__ if hasattr(opctl, name)]
    lines += signature_of("load", opctl.load)
    for owner, methods in METHODS.items():
        for name in methods.split():
            lines += signature_of(f"{owner}.{name}", getattr(getattr(opctl, owner), name))
    lines += ["Profile.total: exists"] * isinstance(opctl.Profile.total, property)
    for name in opctl.__all__:
        kind = getattr(opctl, name)
        if isinstance(kind, type) and issubclass(kind, opctl.OpctlError):
            lines += [f"{name}: is an OpctlError", f"{name}: exit status {kind.exit_status}"]
            fields = vars(kind("cause", "cure"))
            lines += [f"{name}: has {field}" for field in fields if not field.startswith("_")]

    keeps("python", lines)


def test_flags(keeps):
    lines = [f"--by: {name}" for name in DIMENSIONS]
    for program in find_programs():
        lines += flags_of(program.name, program.parser, with_hidden=program.name != "opctld")
        for name, command in program.commands.items():
            lines += flags_of(f"{program.name} {name}", command.parser)

    keeps("flags", lines)


def test_settings(keeps):
    keeps("settings", (f"setting: {name}" for name in SETTINGS))


def test_protocol(keeps):
    arguments = {
        name: taken for name, (taken, _) in commands._COMMANDS.items()
    } | descriptor_passing.COMMANDS
    del arguments["recent"]
    lines = [f"message: version {protocol.VERSION}"]
    for name, taken in arguments.items():
        lines += [f"{name}: exists", *(f"{name}: takes {argument}" for argument in taken)]
    lines += keys_of("failure", protocol.failure(errors.UsageError("cause", "cure")))
    for code in ("failed", "usage", "denied", "protocol", "store", "newer-format", "gone"):
        lines.append(f"error: {errors.error_from_code(code, 'cause', None).code}")

    keeps("protocol", lines)


def test_json_of_stores(keeps, tmp_path):
    stored = Opctl(FIXTURES / "format-1-full")
    absent = "line", "inlined", "thread_name", "step"
    dimensions = ",".join(name for name in DIMENSIONS if name not in absent)
    lines = []
    for words in (
        "report",
        f"report --by {dimensions}",
        "report -l --symbol main",
        "report --tree",
        "report --tree bottom-up",
        "report --calls main",
        "report --imbalance --job 4711",
        "diff saved current",
        "annotate --assembly main",
        "jobs",
        "sessions",
        "verify",
    ):
        lines += keys_of(words.replace(dimensions, "..."), stored.json(*words.split()))

    built = Opctl(tmp_path / "store")
    library = compile_c(tmp_path / "lib.so", "annotated.c", "-shared", "-fPIC", "-Wl,--build-id")
    starts = [start for start, _ in functions_of(library).values()]
    store_samples(built.session_dir, library, dict.fromkeys(starts, 10))
    for words in ("report --by line,inlined", "annotate --source"):
        lines += keys_of(words, built.json(*words.split()))

    run("tar", "-xf", FIXTURES / "oprofile-heat.tar.gz", "-C", tmp_path)
    old = tmp_path / "srv/heat/oprofile_data"
    lines += keys_of("import", Opctl(tmp_path / "imported").json("import", old))

    keeps("json-stores", lines)


@pytest.mark.needs_perf
def test_json_of_the_live_commands(keeps, cli, spin):
    cli.start("--count", "task-clock")
    lines = []
    with subprocess.Popen([spin, "300"]) as busy:
        try:
            lines += keys_of("top", cli.json("top", "-n", 1, "--by", "symbol"))
        finally:
            busy.kill()
    for command in ("status", "counters", "doctor", "events"):
        lines += keys_of(command, cli.json(command))
    lines += keys_of("stat", json.loads(cli("stat", "--json", "-e", "task-clock", "--", "true")))

    keeps("json-live", lines)
