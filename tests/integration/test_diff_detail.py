"""Two sides of which one knows less: an unchanged program must not seem to have changed."""

import pytest

from opcore.model.images import Image
from tests.support.command import Opctl
from tests.support.entries import entry_of
from tests.support.graphs import joined, named_stacks, places, write_known
from tests.support.stores import clock_at, counts, writing

FUNCTIONS = [(0, 8, "solve"), (8, 8, "parse"), (16, 8, "exported")]
SAMPLES = {0: 3000, 8: 2000, 16: 1000}


def compared(tmp_path, *options):
    result = Opctl(tmp_path).json("diff", tmp_path / "old", tmp_path / "new", *options)
    rows = {
        row[result["by"][-1]]: (row["old_samples"], row["new_samples"]) for row in result["rows"]
    }
    return rows, " ".join(result["warnings"])


def folded(tmp_path):
    words = "--format", "folded", "-o", "-", "--baseline", tmp_path / "old"
    return Opctl(tmp_path / "new")("export", *words).splitlines()


@pytest.mark.parametrize("old_path", ["/opt/app", "/opt/app-before"])
def test_stripped_side_is_compared_by_the_names_that_it_has(tmp_path, old_path):
    for name, path, known in (("old", old_path, FUNCTIONS[2:]), ("new", "/opt/app", FUNCTIONS)):
        with writing(tmp_path / name) as store:
            store.begin()
            store.flush(counts(store.image(path, known, f"{len(known):02}" * 20), SAMPLES))

    rows, warnings = compared(tmp_path)

    assert rows == {"app+[unnamed]": (5000, 5000), "exported": (1000, 1000)}
    assert "the old side lacks names in app" in warnings
    assert compared(tmp_path, "--symbol", "solve")[0] == {}
    assert folded(tmp_path) == ["app+[unnamed] 5000 5000", "exported 1000 1000"]


def test_build_that_could_not_be_read_is_compared_whole(tmp_path):
    for name in ("old", "new"):
        with writing(tmp_path / name) as store:
            store.begin()
            app = store.image("/opt/app", FUNCTIONS) if name == "old" else Image("/opt/app")
            store.flush(counts(app, SAMPLES))

    assert compared(tmp_path)[0] == {"app+[unnamed]": (6000, 6000)}


@pytest.mark.parametrize("event", ["cpu-clock:u", "task-clock:u"])
def test_side_without_the_kernel_is_compared_in_user_mode(tmp_path, event):
    for name, sampled in (("old", event), ("new", "cpu-clock")):
        with writing(tmp_path / name) as store:
            at = places(store)
            stacks = {"main solve": 500} | ({"main solve page_fault": 400} if name == "new" else {})
            store.begin(sampled)
            store.flush(named_stacks(at, stacks, event=sampled))

    rows, warnings = compared(tmp_path, "--inclusive")

    assert rows == {"main": (500, 500), "solve": (500, 500)}
    assert f"cpu-clock is compared with {event}, in user mode alone" in warnings
    assert folded(tmp_path) == ["main;solve 500 500"]


@pytest.mark.parametrize(("dependents", "kept"), [("lib", ["solve", "exp"]), ("none", ["solve"])])
def test_what_the_other_sides_filter_left_out_is_not_new(tmp_path, dependents, kept):
    sides = ("old", dependents, kept), ("new", "kernel", ["solve", "exp", "page_fault"])
    for name, setting, functions in sides:
        with writing(tmp_path / name) as store, clock_at(1):
            at = places(store)
            details = {"host": "node1", "events": [{"name": "cpu-clock"}], "dependents": setting}
            store.writer.note(entry_of("on", details | {"filter": {"image": ["/opt/app"]}}))
            parts = (counts(at[f][0], {at[f][1]: 500}, app="/opt/app") for f in functions)
            store.flush(joined(*parts))

    assert compared(tmp_path)[0] == dict.fromkeys(kept, (500, 500))


def test_folded_stacks_are_flat_if_one_side_is(tmp_path):
    write_known(tmp_path / "new")
    with writing(tmp_path / "old") as store:
        image, offset = places(store)["exp"]
        store.begin()
        store.flush(counts(image, {offset: 54}, app="/opt/app"))

    assert "exp 54 54" in folded(tmp_path)
