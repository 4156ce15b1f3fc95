import io

import pytest

from opcollect.perfmap import MAX_NAME_BYTES, look_up, look_up_at_fork
from opctld.resolve.access import Access
from opctld.resolve.fairness import Quota
from opctld.resolve.handles import Handle
from opctld.resolve.perfmaps import MapHistory


def names_in(text, addresses, since=0):
    return look_up(io.BytesIO(text), addresses, since)[0]


def test_address_is_named_only_inside_an_entry():
    text = b"1000 10 node style *f a.js:1\n0x0000000000002000 0x8 JVM style\r\n"

    assert names_in(text, [0xFFF, 0x1000, 0x100F, 0x1010, 0x2007]) == {
        0x1000: b"node style *f a.js:1",
        0x100F: b"node style *f a.js:1",
        0x2007: b"JVM style",
    }


def test_address_that_changed_hands_while_it_was_sampled_has_no_name():
    first, second = b"1000 10 old\n", b"1000 10 new\n"

    assert names_in(first + second, [0x1000], since=len(first)) == {0x1000: b""}
    assert names_in(first + second + first, [0x1000]) == {0x1000: b""}
    assert names_in(first + second, [0x1000], since=len(first + second)) == {0x1000: b"new"}
    assert names_in(first + first, [0x1000]) == {0x1000: b"old"}


def test_junk_long_lines_and_an_unfinished_line_are_survived():
    whole = b"junk\nzz 10 f\n1000 10 " + b"x" * 200_000 + b"\n2000 10 g\n"

    names, read = look_up(io.BytesIO(whole + b"3000 10 hal"), [0x1000, 0x2000, 0x3000], 0)

    assert (names, read) == ({0x1000: b"x" * MAX_NAME_BYTES, 0x2000: b"g"}, len(whole))


def test_rewritten_map_names_only_what_no_earlier_version_contradicts():
    earlier = b"1000 10 same\n2000 10 old\n3000 10 freed\n"
    latest = io.BytesIO(b"1000 10 same\n2000 10 new\n4000 10 added\n")

    names, _ = look_up(latest, [0x1000, 0x2000, 0x3000, 0x4000], len(earlier), earlier)

    assert names == {0x1000: b"same", 0x2000: b"", 0x3000: b"", 0x4000: b"added"}


@pytest.mark.parametrize("padding", [0, 5 << 20])
def test_history_tells_a_map_that_grew_from_one_that_was_rewritten(tmp_path, padding):
    path, history = tmp_path / "map", MapHistory(0, Quota(32 << 20))
    first = b"#" * padding + b"\n1000 10 old\n"

    def show(content):
        path.write_bytes(content)
        with Handle(bytes(path), Access(0, 0), follow=False) as handle:
            history.refresh(handle)

    show(first)
    show(first + b"2000 10 more\n")
    assert not history.was_rewritten
    show(first.replace(b"old", b"new") + b"2000 10 more\n3000 10 last\n")
    assert history.earlier == (None if padding else first + b"2000 10 more\n\n")


def test_inherited_name_is_contested_by_a_recent_line_and_replaced_by_an_older_one():
    line, inherited = b"1000 10 own\n", {0x1000: b"parent's", 0x2000: b"other"}

    def names(text, since):
        return look_up(io.BytesIO(text), [0x1000, 0x2000], since, b"", inherited)[0]

    assert names(line, 0) == {0x1000: b""}
    assert names(line, len(line)) == {0x1000: b"own"}
    assert names(b"1000 10 py::f:a.py\n", 0) == {0x1000: b"py::f:a.py"}


@pytest.mark.parametrize(("trusts_rest", "rest"), [(False, {}), (True, {0x3000: b"unsure"})])
def test_line_that_may_be_from_after_a_fork_takes_a_name_away(trusts_rest, rest):
    before = b"1000 10 old\n1000 10 kept\n2000 10 old\n"
    around = before + b"2000 10 new\n3000 10 unsure\n"
    file = io.BytesIO(around + b"1000 10 later\n4000 10 later\n")
    addresses, sizes = [0x1000, 0x2000, 0x3000, 0x4000], (len(before), len(around))

    names, _ = look_up_at_fork(file, addresses, sizes, trusts_rest, {})

    assert names == {0x1000: b"kept", 0x2000: b"", **rest}
