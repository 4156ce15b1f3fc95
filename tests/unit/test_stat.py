"""Scaling and wording of `opctl stat`, on readings that only a crowded PMU would give."""

from hypothesis import given
from hypothesis import strategies as st

from opcollect.counting.counter import Reading
from opcollect.counting.targets import between
from opctl.stat.measuring import rows_of
from opctl.stat.text import lines_of

CROWDED = {
    "cycles": Reading(4000, 100, 25),
    "instructions": Reading(6000, 100, 100),
    "branches": Reading(0, 100, 0),
    "branch-misses": Reading(0, 100, 100),
}


def test_rows_tell_scaled_from_exact_and_never_run_from_zero():
    rows = rows_of({"app": "/a"}, CROWDED)

    fields = "event", "value", "exact", "scaled", "running", "metrics"
    assert [tuple(row[name] for name in fields) for row in rows] == [
        ("cycles", 4000, False, True, 0.25, {}),
        ("instructions", 6000, True, False, 1.0, {"ipc": 1.5}),
        ("branches", None, False, True, 0.0, {}),
        ("branch-misses", 0, True, False, 1.0, {}),
    ]


def test_text_says_so_and_escapes_names():
    counts = {"rows": rows_of({"app": "/a\x1b[2J"}, CROWDED), "seconds": 2.0}

    assert [" ".join(line.split()) for line in lines_of(counts)] == [
        r"/a\x1b[2J",
        "4,000 cycles scaled from 25.0% of the time",
        "6,000 instructions 1.50 per cycle",
        "not counted branches it never got a hardware counter",
        "0 branch-misses",
        "2.000 s elapsed",
    ]


def test_interval_is_scaled_by_its_own_share():
    # 1000 events in all of the first 100 ns, and then 10 in a tenth of the next.
    earlier, later = Reading(1000, 100, 100), Reading(1010 * 200 // 110, 200, 110)

    assert between(earlier, later) == Reading(100, 100, 10)


def test_interval_without_a_counter_is_not_counted_though_the_estimate_grew():
    assert not between(Reading(1000, 100, 100), Reading(2000, 200, 100)).was_counted


def test_interval_asleep_is_an_exact_zero():
    assert between(Reading(1000, 100, 50), Reading(1000, 100, 50)) == Reading(0, 0, 0)


SPANS = st.tuples(st.integers(0, 2**62), st.integers(1, 2**50), st.integers(0, 2**50))


@given(SPANS, SPANS)
def test_interval_reads_as_if_it_had_been_counted_alone(first, second):
    def reading(count, running, waiting):
        return Reading(count * (running + waiting) // running, running + waiting, running)

    both = map(sum, zip(first, second, strict=True))

    assert between(reading(*first), reading(*both)) == reading(*second)
