"""`--rank` and `--thread` select as `--cpu` does, in every command that reads samples."""

import pytest

import opctl
from tests.support.command import Opctl
from tests.support.graphs import joined, places
from tests.support.stores import counts, writing

# Samples by rank and thread. Each is a power of two, so a sum tells which were selected.
SAMPLES = {(0, 100): 1, (0, 101): 2, (1, 200): 4, (1, 201): 8, (2, 300): 16}


@pytest.fixture
def cli(tmp_path):
    with writing(tmp_path / "store") as store:
        image, offset = places(store)["solve"]
        parts = (
            counts(image, {offset: samples}, rank=rank, thread=thread, job="7")
            for (rank, thread), samples in SAMPLES.items()
        )
        store.begin()
        store.flush(joined(*parts))
    return Opctl(tmp_path / "store")


@pytest.mark.parametrize(
    ("selection", "total"),
    [
        ({"rank": 0}, 3),
        ({"rank": "1-2"}, 28),
        ({"rank": [0, 2]}, 19),
        ({"thread": "101,200-201"}, 14),
        ({"rank": 1, "thread": "101,201"}, 8),
        ({"rank": 9}, 0),
        ({"rank": 1, "by": "image"}, 12),
    ],
)
def test_load_takes_numbers_lists_and_ranges(cli, selection, total):
    assert opctl.load(cli.session_dir, **selection).total == total


def test_commands_read_only_what_is_selected(cli, tmp_path):
    cli("archive", "--rank", "1", "-o", tmp_path / "one.tar.zst")
    compared = cli.json("diff", tmp_path / "one.tar.zst", "--thread", "201")["rows"]

    assert cli.json("report", "--rank", "0", "--rank", "2")["total"] == 19
    assert cli("export", "--format", "folded", "--thread", "300", "-o", "-").split()[-1] == "16"
    assert opctl.load(archive=tmp_path / "one.tar.zst").total == 12
    assert [(row["old_samples"], row["new_samples"]) for row in compared] == [(8, 8)]
    assert [job["samples"] for job in cli.json("jobs", "--rank", "1")["jobs"]] == [12]
