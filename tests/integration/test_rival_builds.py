"""Addresses and calls of two builds that share a build ID are kept apart."""

import subprocess
from pathlib import Path

import pytest

from opcore.model.images import Image
from opcore.store import kept, owned
from opcore.symboltable import SymbolTable
from tests.support.command import OPCTL, Opctl
from tests.support.stores import MINUTE, NOON, stacks, writing


def two_sessions(folder, old_facts, new_facts):
    """In each, one function calls another and some nameless code. The two have changed places."""
    with writing(folder) as store:
        for start, names, facts in (
            (NOON, (b"main", b"before"), old_facts),
            (NOON + 5 * MINUTE, (b"after", b"main"), new_facts),
        ):
            table = SymbolTable()
            for index, name in enumerate(names):
                table.append(16 * index, 16, name)
            table.facts.update(facts)
            packed = kept.compress(table.to_bytes())
            image = Image("/bin/app", "5a" * 20, kept.store(store.root, lambda p=packed: [p]))
            main, callee = (1, 17) if names[0] == b"main" else (17, 1)
            called = {((image, main), (image, callee)): 300, ((image, main), (image, 99)): 100}
            store.begin(at=start)
            store.flush(stacks(called, start=start), at=start + MINUTE)
            if start == NOON:
                owned.save_current(store.root, "previous")
                store.writer.forget_session()
    return Opctl(folder)


def test_opreport_gives_each_build_its_own_calls(tmp_path):
    two_sessions(tmp_path, {"code_crc": 1}, {"code_crc": 2})
    line = [Path(OPCTL).with_name("opreport"), "-c", "-n", "session:previous,current"]
    line += ["-e", "(no symbols)", "--session-dir", tmp_path]

    text = subprocess.run(line, capture_output=True, text=True, check=True).stdout

    blocks = [
        [row.split()[2] for row in block.splitlines()] for block in text.split("-" * 79 + "\n")
    ]
    assert sorted(filter(None, blocks)) == [
        ["main", "after", "after"],
        ["main", "after", "main"],
        ["main", "before", "before"],
        ["main", "before", "main"],
    ]


@pytest.mark.parametrize("words", ["--by address", "--by symbol", "--by symbol --inclusive"])
@pytest.mark.parametrize(
    ("new_facts", "pairs"),
    [
        ({"code_crc": 2}, False),
        ({"code_crc": 1, "line_crc": 2}, True),
        ({"code_crc": 2, "text_address": 0}, True),
        ({}, True),
    ],
    ids=["other code", "other lines", "checksums of two kinds", "no checksum"],
)
def test_diff_pairs_addresses_unless_the_code_differs(tmp_path, words, new_facts, pairs):
    rows = two_sessions(tmp_path, {"code_crc": 1}, new_facts).json("diff", *words.split())["rows"]

    found = {
        (row["old_samples"], row["new_samples"], row["p_value"] is not None, row["build"])
        for row in rows
        if (row.get("address") or row["symbol"]).endswith("0x63")
    }
    build = "5a" * 20
    apart = {(100, 0, False, build), (0, 100, False, build)}
    assert found == ({(100, 100, True, build)} if pairs else apart)
