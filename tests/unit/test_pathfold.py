"""The automaton that runs along the paths of a tree, against a plain fold."""

import functools
import random
from array import array

import pytest

from opcore.model.namedtree import NamedTree
from opcore.model.pathfold import PathFold


def step(state, frame):
    return (3 * state + frame % 5) % 7


def grow(tree, chance):
    for _ in range(300):
        tree.descend(chance.randrange(-1, len(tree)), (chance.randrange(1000),))


def test_each_node_has_the_fold_of_its_path_while_the_tree_grows():
    chance, tree, calls = random.Random(1), NamedTree(), []
    fold = PathFold(tree, 1, lambda *both: calls.append(both) or step(*both), lambda n: n % 5)

    for _ in range(3):
        grow(tree, chance)
        expected = [functools.reduce(step, tree.path(n)[::-1], 1) for n in range(len(tree))]
        assert [fold[node] for node in range(len(tree))] == expected
    assert len(calls) <= 7 * 5
    codes = bytearray(len(tree))
    fold.scatter(lambda state: state + 1, memoryview(array("i", range(len(tree))[::-1])), codes)
    assert list(codes) == [state + 1 for state in reversed(expected)]


def test_nodes_and_places_that_do_not_exist_are_refused():
    tree = NamedTree()
    tree.descend(-1, (1, 2))
    fold = PathFold(tree, 0, step, int)

    with pytest.raises(IndexError):
        fold[2]
    with pytest.raises(IndexError):
        fold.scatter(int, memoryview(array("i", [0, 2])), bytearray(2))
    with pytest.raises(ValueError, match="each node"):
        fold.scatter(int, memoryview(array("i", [0])), bytearray(2))
