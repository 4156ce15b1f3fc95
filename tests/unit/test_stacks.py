"""The tree of call stacks, and its place in a sample file."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import opctl
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.stacks import ARC, TRUNCATED, WHOLE, Stacks
from tests.support import stores

APP, LIBC = Image("/app", "aa" * 20), Image("/libc", "bb" * 20)
FRAMES = st.lists(
    st.tuples(st.sampled_from([APP, LIBC]), st.sampled_from([0, 1, 300, 2**64 - 1])),
    min_size=1,
    max_size=5,
).map(tuple)
COUNTED = st.lists(
    st.tuples(
        FRAMES, st.integers(1, 2**40), st.integers(0, 9), st.sampled_from([WHOLE, TRUNCATED, ARC])
    )
)


def tree(counted):
    stacks = Stacks()
    for frames, samples, period, root in counted:
        stacks.add_stack(frames, samples, samples * period, root)
    return stacks


@given(COUNTED, COUNTED)
def test_trees_add_up_and_survive_encoding(first, second):
    samples, events = Counter(), Counter()
    for frames, count, period, root in first + second:
        samples[root, frames] += count
        events[root, frames] += count * period
    numbers = {LIBC: 0}

    merged = Stacks.decode(tree(first).encode(numbers), list(numbers))
    merged.add(tree(second))

    assert merged.counts() == {key: (samples[key], events[key]) for key in samples}


def test_renaming_merges_frames_that_become_equal():
    stacks = tree([(((APP, 1), (APP, 2)), 3, 1, WHOLE), (((LIBC, 1), (APP, 2)), 4, 1, WHOLE)])

    assert stacks.renamed(lambda _: APP).nodes() == [(WHOLE, 0, 1, 0, 0), (0, 0, 2, 7, 7)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\1\1\3\0\0\1", "no caller"),
        (b"\1\1\0\1\0\1", "no image"),
        (b"\1\1\0\0\0", "cut short"),
        (b"\1\1\0\0\0\1\0", "differ in length"),
        (b"\xff\xff\xff\x7f\1", "implausible"),
    ],
)
def test_malformed_tree_is_refused(data, cause):
    with pytest.raises(ValueError, match=cause):
        Stacks.decode(data, [APP])


def test_stacks_are_stored_with_their_innermost_frame(tmp_path):
    through_libc = ((APP, 10), (LIBC, 20), (APP, 30))
    with stores.writing(tmp_path) as store:
        store.begin()
        store.flush(stores.stacks({through_libc: 3, through_libc[:2]: 1}))
        store.flush(stores.stacks({through_libc: 2}) | stores.counts(LIBC, {5: 1}, app="/other"))

    in_app = Histogram()
    for series in opctl.load(tmp_path).series:
        if series.image == APP:
            in_app.add(series.histogram)

    assert in_app.items() == [(30, 5, 5 * stores.PERIOD)]
    assert in_app.stacks.counts() == {(WHOLE, through_libc): (5, 5 * stores.PERIOD)}
