"""`opctl annotate` shows the cost of calls, on stacks put at the real calls of a library."""

import json
import re
import time

import pytest

from opcore.model.frames import SymbolicFunction
from opcore.model.images import Image
from tests.support.binaries import file_offset
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.graphs import joined, places, places_in
from tests.support.programs import WORKLOADS, compile_c, run
from tests.support.stores import MINUTE, counts, stacks, writing

LINES = {
    mark: number
    for number, text in enumerate((WORKLOADS / "calling.c").read_text().splitlines(), 1)
    for mark in re.findall(r"/\* ([A-Z_]+) \*/", text)
}
# `left` and `right` are the two recursive calls, and `at_left` is a sample on the first of them.
STACKS = {
    "to_walk leaf pow": 10,
    "to_walk left right left leaf pow": 40,
    "to_walk right at_left": 3,
    "to_walk left left at_left": 2,
    "to_walk left exp": 20,
    "in_cube pow": 18,
}
WITHOUT_STACK = 7


@pytest.fixture
def cli(tmp_path):
    flags = "-O0", "-shared", "-fPIC", "-nostdlib", "-fno-builtin", "-Wl,--build-id"
    library = compile_c(tmp_path / "lib.so", "calling.c", *flags)
    listing = run("llvm-objdump", "-d", "--no-show-raw-insn", "--section=.text", library)
    calls = re.findall(r"(?m)^ +([0-9a-f]+):\s+(?:callq?|bl)\s", listing)
    now = time.time_ns()
    with writing(tmp_path / "store") as store:
        image, _ = places_in(store, library)["walk"]
        offsets = [file_offset(library, int(address, 16)) for address in calls]
        at = places(store, {"/lib/libm.so.6": ["pow", "exp"], "/opt/app": ["evaluate"]})
        # The address of a caller lies within its call instruction.
        names = "leaf", "left", "right", "to_walk", "in_cube"
        at |= {name: (image, offset + 3) for name, offset in zip(names, offsets, strict=True)}
        at["at_left"] = image, offsets[1]
        # A script's frame replaces that of the interpreter's `evaluate`.
        script = SymbolicFunction(Image("/home/ann/run.py", "source:"), "script", 1), 2
        counted = {
            (script, at["evaluate"], *map(at.get, stack.split())): n for stack, n in STACKS.items()
        }
        key = {"start": now, "app": "/opt/app"}
        bare = counts(image, {offsets[1]: WITHOUT_STACK}, **key)
        store.begin(at=now)
        store.flush(joined(stacks(counted, **key), bare), at=now + MINUTE)
    return Opctl(tmp_path / "store")


def costs(rows):
    """Return the own and inclusive samples, and the callees, of each row that has any."""
    return [
        (
            row["samples"],
            row["inclusive_samples"],
            [(call["symbol"], call["samples"]) for call in row["calls"]],
        )
        for row in rows
        if row["inclusive_samples"]
    ]


def by_line(listing):
    numbers = [row["line"] for row in listing["lines"] if row["inclusive_samples"]]
    return dict(zip(numbers, costs(listing["lines"]), strict=True))


def test_a_recursive_stack_counts_once_for_each_line(cli):
    (walk,) = cli.json("annotate", "walk")["functions"]
    (listing,) = walk["source"]

    assert (walk["samples"], walk["inclusive_samples"], listing["inclusive_samples"]) == (
        12,
        82,
        82,
    )
    assert by_line(listing) == {
        LINES["LEAF"]: (0, 50, [("pow", 50)]),
        LINES["TWICE"]: (12, 72, [("walk", 45), ("exp", 20)]),
    }


def test_a_recursive_stack_counts_once_for_each_instruction(cli):
    (walk,) = cli.json("annotate", "--assembly", "walk")["functions"]

    assert costs(walk["assembly"]) == [
        (0, 50, [("pow", 50)]),
        (12, 72, [("walk", 42), ("exp", 20)]),
        (0, 43, [("walk", 43)]),
    ]


def test_a_function_that_only_calls_is_annotated_by_name(cli):
    annotation = cli.json("annotate", "drive", "--threshold", 90)

    (drive,) = annotation["functions"]
    own, inlined = drive["source"]
    assert (drive["samples"], drive["inclusive_counts"]["cpu-clock"]["percent"]) == (0, 93)
    assert by_line(own) == {
        LINES["WALK"]: (0, 75, [("walk", 75)]),
        LINES["CUBE"]: (0, 18, [("pow", 18)]),
    }
    assert by_line(inlined) == {LINES["IN_CUBE"]: (0, 18, [("pow", 18)])}
    assert annotation["warnings"] == []


def test_an_inlined_function_has_only_its_own_calls(cli):
    (drive,) = cli.json("annotate", "cube")["functions"]

    assert (drive["only_inlined"], drive["inclusive_samples"]) == (["cube"], 18)
    assert list(by_line(drive["source"][0])) == [LINES["CUBE"]]


def test_text_has_both_costs_and_names_the_heaviest_callee(cli):
    text = cli("annotate", "walk", "drive", "--context", 0)

    rows = [" ".join(line.split()) for line in text.partition("\n\n")[2].splitlines()]
    assert rows[0] == "self % inclusive %"
    assert rows[3] == f"50 50.00 {LINES['LEAF']} return pow(depth, 0.3); /* LEAF */ [calls pow]"
    assert rows[4].startswith("12 12.00 72 72.00")
    assert rows[4].endswith("[calls walk and 1 more]")
    assert any(row.startswith("cube, inlined at") for row in rows)


@pytest.mark.parametrize(
    ("arguments", "names"), [([], ["pow", "exp", "walk"]), (["*"], ["pow", "exp", "walk", "drive"])]
)
def test_callers_are_shown_only_when_they_are_asked_for(cli, arguments, names):
    functions = json.loads(cli.attempt("annotate", "--json", *arguments).stdout)["functions"]

    assert [one["symbol"] for one in functions] == ["script", *names]


@pytest.mark.parametrize("name", ["[truncated]", "evaluate"])
def test_frames_that_are_not_functions_in_a_stack_are_refused(cli, name):
    assert_refused(cli.attempt("annotate", name), 1, "no function with samples")
