"""How stored stacks with Python's frames are shown."""

import pytest

import opctl
from opcore.model import frames
from opcore.model.frames import SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.series import SeriesKey
from opcore.model.stacks import Stacks
from tests.support.stores import MINUTE, NOON, writing

SCRIPT = Image("/home/ann/run.py", "source:")
ANON = Image("[anon]")
# A stack as it is stored, as it is shown, and with --native.
CASES = {
    "in the loop": ("main helper f loop", "main f", "main helper loop"),
    "in a helper": ("main f g loop helper", "main f g", "main loop helper"),
    "in a library": ("f loop helper dot", "f dot", "loop helper dot"),
    "in a helper of a library": ("f loop dot helper", "f dot", "loop dot helper"),
    "in a callback": ("f loop dot helper g loop", "f dot g", "loop dot helper loop"),
    "with no Python": ("main helper", "main helper", "main helper"),
    "after a gap": ("f gap dot", "f [unknown]+0x0 dot", "dot"),
    "with a remark": ("main remark loop", "main loop", "main loop"),
    "beside a trampoline": (
        *("trampoline anon f loop helper", "f"),
        "py::g:/home/ann/run.py loop helper",
    ),
    "by a trampoline": ("main trampoline anon loop", "main g", "main py::g:/home/ann/run.py loop"),
}


def stored(path, *stacks, name="f"):
    with writing(path) as store:
        store.begin()
        python = store.image(
            "/usr/bin/python3.11", [(0, 8, "main"), (8, 8, "loop"), (16, 8, "helper")]
        )
        known = {
            "main": (python, 0),
            "loop": (python, 8),
            "helper": (python, 16),
            "dot": (store.image("/lib/libblas.so", [(0, 8, "dot")], "b2" * 20), 0),
            "f": (SymbolicFunction(SCRIPT, name, 1), 2),
            "g": (SymbolicFunction(SCRIPT, "g", 5), 6),
            "gap": (Image("[unknown]"), 0),
            "remark": (frames.NO_BPF, 0),
            "trampoline": (SymbolicFunction(ANON, f"py::g:{SCRIPT.path}"), 0),
            "anon": (ANON, 0),
        }
        counts = {}
        for text in stacks:
            stack = [known[word] for word in text.split()]
            histogram = Histogram([(stack[-1][1], 1, 1)])
            histogram.stacks = Stacks()
            histogram.stacks.add_stack(stack, 1, 1)
            key = Key("cpu-clock", python.path, script=SCRIPT.path)
            counts.setdefault(SeriesKey(0, stack[-1][0], NOON, MINUTE, key), Histogram()).add(
                histogram
            )
        store.flush(counts)
    return path


def names_in(profile):
    return " ".join(row["symbol"] for row in profile.tree()["rows"])


@pytest.mark.parametrize("name", CASES)
def test_stack_is_shown_without_the_interpreter_or_without_python(tmp_path, name):
    text, shown, native = CASES[name]
    store = stored(tmp_path, text)

    assert names_in(opctl.load(store)) == shown
    assert names_in(opctl.load(store, native=True)) == native
    (own,) = [row for row in opctl.load(store).rows("symbol") if row["samples"]]
    assert own["symbol"] == shown.split()[-1]


def test_stacks_with_and_without_python_part_at_their_common_frames(tmp_path):
    profile = opctl.load(stored(tmp_path, "main helper", "main helper f loop", "main f loop"))

    rows = profile.tree()["rows"]

    found = [(row["depth"], row["symbol"], row["inclusive_samples"]) for row in rows]
    assert found == [(0, "main", 3), (1, "f", 2), (1, "helper", 1)]
    assert [(row["line"], row["samples"]) for row in profile.rows("line")[:1]] == [
        (f"{SCRIPT.path}:2", 2)
    ]


def test_report_by_function_gives_the_share_without_frames_and_the_cure(tmp_path):
    store = stored(tmp_path, "remark loop", "remark loop dot", "f loop", "main")

    (warning,) = opctl.load(store).report("symbol")["warnings"]

    assert warning.startswith("50% of the samples lack their Python frames: reading them needs BPF")
    assert opctl.load(store, native=True).report("symbol")["warnings"] == []


@pytest.mark.parametrize("name", ["read", "malloc", "MPI_Send"])
def test_python_function_is_the_applications_whatever_it_is_called(tmp_path, name):
    profile = opctl.load(stored(tmp_path, "f loop helper", name=name))

    assert [row["category"] for row in profile.rows("category")] == ["application"]


@pytest.mark.parametrize("option", ["app", "image"])
def test_script_is_the_application_and_is_selected_by_its_interpreter_too(tmp_path, option):
    store = stored(tmp_path, "f loop dot")

    for name in ("run.py", "python3.11", "/home/*/run.py"):
        (row,) = opctl.load(store, **{option: name}).rows("app")
        assert row["app"] == SCRIPT.path
    assert opctl.load(store, **{option: "other.py"}).total == 0
    assert opctl.load(store, native=True).rows("app")[0]["app"] == "/usr/bin/python3.11"
