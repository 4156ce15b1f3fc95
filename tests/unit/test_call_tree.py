"""The named call tree, from stores whose stacks are known."""

import sys
from collections import Counter

import opctl
from opanalysis.aggregate import CallTree, Detail, FrameTable
from opcore.model.images import Image
from opcore.model.stacks import ARC
from tests.support.graphs import WHOLE_STACKS, joined, named_stacks, places, write_known
from tests.support.stores import MINUTE, NOON, counts, stacks, writing


def stacks_of(tree, samples=None):
    found = Counter()
    for node, count in tree.samples.items() if samples is None else samples:
        found[" ".join(tree.frames[n].function for n in reversed(tree.path(node)))] += count
    return +found


def empty_tree(profile):
    return CallTree(FrameTable(profile, Detail.FUNCTION, callers=True), "cpu-clock")


def tree_of(profile):
    tree = empty_tree(profile)
    tree.add(profile.series)
    return tree


def tree_in(session_dir):
    return tree_of(opctl.load(session_dir))


def test_every_sample_has_one_stack(tmp_path):
    write_known(tmp_path)

    assert stacks_of(tree_in(tmp_path)) == WHOLE_STACKS | {
        "[truncated] solve exp": 4,
        "[truncated] parse": 2,
    }


def test_a_flat_profile_has_stacks_of_one_frame_and_arcs_add_no_samples(tmp_path):
    with writing(tmp_path) as store:
        at = places(store)
        store.begin()
        flat = counts(at["solve"][0], {at["solve"][1]: 7, at["solve"][1] + 1: 1})
        store.flush(joined(flat, named_stacks(at, {"main solve": 5}, ARC, period=1)))
    tree = tree_in(tmp_path)

    assert not tree.has_stacks
    assert stacks_of(tree) == {"solve": 8}
    arcs = {tuple(tree.frames[n].function for n in pair): n for pair, n in tree.arcs.items()}
    assert arcs == {("main", "solve"): [5, 5]}


def test_a_stack_may_be_deeper_than_python_can_recurse(tmp_path):
    depth = 3 * sys.getrecursionlimit()
    with writing(tmp_path) as store:
        store.begin()
        store.flush(named_stacks(places(store), {"main" + " walk" * depth: 3}))
    tree = tree_in(tmp_path)

    assert len(tree) == depth + 1
    assert tree.frame_totals(lambda _, number: tree.frames[number].function) == {
        "main": [3, 3 * 10**6],
        "walk": [3, 3 * 10**6],
    }


def test_parts_that_are_added_share_their_nodes(tmp_path):
    with writing(tmp_path) as store:
        at = places(store)
        store.begin()
        store.flush(named_stacks(at, {"main solve": 3}))
        store.flush(named_stacks(at, {"main solve": 4, "main": 1}, start=NOON + MINUTE))
    profile = opctl.load(tmp_path)
    tree = empty_tree(profile)
    parts = [tree.ends([series]) for series in profile.series]

    assert [stacks_of(tree, [end[:2] for end in part]) for part in parts] == [
        {"main solve": 3},
        {"main solve": 4, "main": 1},
    ]
    assert len(tree) == 2


def test_jit_code_has_the_name_that_its_process_gave_it(tmp_path):
    with writing(tmp_path) as store:
        main = places(store)["main"]
        store.begin()
        store.flush(joined(*(stacks({(main, (Image("[anon]"), 64)): n}, pid=n) for n in (1, 2, 3))))
    profile = opctl.load(tmp_path)
    names = {1: {64: "one"}, 2: {64: "two"}, 3: {}}
    profile.series = [series._replace(names=names[series.key.pid]) for series in profile.series]

    assert stacks_of(tree_of(profile)) == {
        "main one": 1,
        "main two": 2,
        "main [anon]+0x40": 3,
    }
