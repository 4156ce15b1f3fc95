"""Typed journal entries: what earlier and later releases wrote is read, kept, and not passed on."""

import pytest

from opcore.store import blocks, entries, journal, layout
from opcore.store.entries import Off, On, UnknownEntry
from opcore.store.journal import Journal
from opcore.store.user_view import journal_of
from opctld.maintenance.tiers import DAY_NS as DAY
from tests.support.entries import entry_of
from tests.support.maintenance import maintain, maintained, put, sound
from tests.support.stores import MINUTE, NOON, clock_at

ON = {"entry": "on", "host": "node1", "events": [{"name": "cycles"}], "filter": {}}
EXPIRE = {"entry": "expire", "before_ns": 1, "sequence": 1, "samples": 0}
LATER = {"later": {"path": b"/secret"}}
# What the first release's writers stored, and then what only its reader accepted.
ACCEPTED = [
    {"entry": "open", "version": "0.1.0"},
    ON
    | {"boot": "b", "kernel": "6.1", "machine": "x86_64", "counted": [], "separate": ["cpu"]}
    | {"callgraph": "none", "dependents": "kernel", "vmlinux": b"/v", "filter": {"cpu": ["1"]}},
    ON | {"events": [], "owner": 7},
    ON | {"events": [{"name": "E", "frequency": None, "period": 1000, "cpu_mhz": 2400.0}]},
    {"entry": "flush", "counters": {"stored": 1}, "owners": {"unknown": 1}},
    {"entry": "flush", "counters": {}},
    {"entry": "off", "cause": "paused"},
    {"entry": "counts", "rows": [{"app": b"/a", "value": 1}]},
    {"entry": "import", "kind": "perf", "path": b"/p", "fingerprint": "f", "version": "0.1.0"},
    EXPIRE | {"owner": 7},
    {"entry": "close"},
    ON | {"boot": 1, "vmlinux": "/v", "owner": "me", "separate": "cpu", "rank": [], "kind": 1},
    ON | {"events": [{"name": "E", "frequency": 0.5, "later": [1]}], "time_ns": 1, "unknown": 2},
    {"entry": "open", "version": 1},
    {"entry": "off", "cause": 5},
    {"entry": "counts"},
    {"entry": "counts", "rows": 3},
    {"entry": "import", "kind": 1, "profiler": "other", "path": "text", "fingerprint": 2},
    {"entry": 7, b"bytes": 1},
    {"entry": ["on"]},
]


def parsed(*contents):
    data = b"".join(blocks.encode_block(3, 1, content, NOON) for content in contents)
    return Journal.parse(blocks.preamble(journal.MAGIC, 1) + data, "journal")


@pytest.mark.parametrize("content", ACCEPTED)
def test_what_the_first_release_accepted_is_read_and_written_back_whole(content):
    found = parsed(content)

    assert (found.damage, [entry.encode() for entry in found.entries]) == ([], [content])
    assert found.entries[0].time_ns == NOON


def test_nil_reads_as_absent_and_so_does_an_optional_field_of_another_type():
    found = parsed(ON | {"vmlinux": None, "owner": "me"}, {"entry": "off", "cause": 5}, {})

    (span,) = found.spans()
    assert (span.on.vmlinux, span.on.owner, span.ending) == (None, None, "stopped")
    assert (type(found.entries[2]), found.damage) == (UnknownEntry, [])


@pytest.mark.parametrize(
    "content",
    [
        ON | {"host": 1},
        ON | {"filter": None},
        ON | {"filter": {"image": "/a"}},
        ON | {"events": [{"name": "E", "period": "1"}]},
        {"entry": "flush"},
        {"entry": "flush", "counters": {"stored": "1"}},
        {"entry": "flush", "counters": {}, "owners": []},
        EXPIRE | {"owner": "7"},
        EXPIRE | {"samples": None},
    ],
)
def test_what_the_first_release_refused_is_refused(content):
    with pytest.raises(ValueError, match="malformed"):
        entries.decode(content)


def later_entries():
    event = {"name": "cpu-clock", "frequency": 9}
    return [
        entry_of("open", LATER),
        entry_of("on", ON | LATER | {"events": [event | {"later": "/secret"}]}),
        entry_of("flush", {"counters": {"lost": 1}} | LATER),
        entry_of("flush", {"counters": {"lost": 1}} | LATER),
        entry_of("flush", {"counters": {"lost": 1}} | LATER),
        entry_of("expire", EXPIRE | LATER | {"owner": 7}),
        entry_of("expire", EXPIRE | {"owner": 7, "before_ns": 2}),
        entry_of("of-a-later-opctl", LATER),
        entry_of("off", LATER),
        entry_of("close", LATER),
    ]


def test_compaction_keeps_later_fields_and_entries(tmp_path):
    with maintained(tmp_path) as store:
        for minute in range(5):
            put(store, "/a", {1: 1}, NOON + minute * MINUTE)
        with clock_at(NOON + 6 * MINUTE):
            for entry in later_entries():
                store.writer.note(entry)
            store.writer.commit()

        def stored():
            with layout.open_session(store.root, layout.CURRENT) as session:
                return [entry.encode() for entry in layout.read_journal(session).entries]

        before = stored()
        maintain(store, NOON + 3 * DAY)

        assert len(stored()) < len(before)
        for entry in later_entries():
            assert stored().count(entry.encode()) == before.count(entry.encode()) > 0
        assert sound(store.path).total == 5


def test_users_view_passes_none_of_them_on():
    shown = journal_of(Journal(later_entries()), 7).entries

    assert [entry.kind for entry in shown] == [
        *("open", "on", "flush", "flush", "flush", "expire", "expire", "off", "close")
    ]
    assert "later" not in repr([entry.encode() for entry in shown])
    assert shown[1] == On(host="node1", events=[{"name": "cpu-clock", "frequency": 9}], owner=7)
    assert shown[-2] == Off()
