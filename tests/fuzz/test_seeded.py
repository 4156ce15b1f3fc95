"""Every fuzz target, for a few seconds. `make fuzz` goes deeper."""

from unittest import mock

import pytest

from opcore.store import entries
from opctld.server import commands, user_view
from tests.fuzz import catalog, seeded

ROUNDS = 3000


@pytest.mark.parametrize("name", catalog.names())
def test_mutated_input_breaks_nothing(name):
    seeded.run(catalog.load(name), ROUNDS, catalog.findings(name))


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("session", mock.patch.object(entries.On, "is_well_formed", return_value=True)),
        ("request", mock.patch.object(commands, "_list", lambda sent, name, _: sent.get(name))),
    ],
)
def test_pass_finds_a_check_taken_out_of_the_product(name, fault):
    with fault, pytest.raises((TypeError, KeyError, AttributeError)) as found:
        seeded.run(catalog.load(name), ROUNDS)

    assert "the input" in found.value.__notes__[0]


def test_pass_finds_symbols_passed_to_a_user_whose_samples_do_not_refer_to_them():
    anything = mock.MagicMock(**{"__contains__.return_value": True})
    fault = mock.patch.object(user_view, "_referenced_symbols", return_value=anything)
    with fault, pytest.raises(AssertionError):
        seeded.run(catalog.load("descriptor_passing"), ROUNDS)
