from opctl.prometheus import render
from tests.support.metrics import checked_metrics

STATUS = {
    "state": "stopped",
    "pid": 812,
    "version": "1.2",
    "events": [{"name": "cpu-clock", "frequency": 199}, {"name": 'cpu/event=0x3c,name="x"/'}],
    "samples": {"received": 9, "stored": 5, "filtered": 3, "dropped": 0, "pending": 1, "lost": 2},
    "reasons": {"idle": 3},
    "settings": {"frequency": 199},
    "store_error": "No space left on device",
    "count_error": None,
    "usage": {"cpu_seconds": 0.25, "rss_bytes": 4096},
}


def test_status_becomes_these_metrics():
    assert checked_metrics(render(STATUS, "/var/lib/opctl")) == {
        "opctl_up": 1,
        "opctl_running": 0,
        "opctl_paused": 0,
        'opctl_build_info{version="1.2"}': 1,
        'opctl_event_info{event="cpu-clock"}': 1,
        r'opctl_event_info{event="cpu/event=0x3c,name=\"x\"/"}': 1,
        'opctl_event_frequency_hertz{event="cpu-clock"}': 199,
        "opctl_samples_received_total": 9,
        "opctl_samples_stored_total": 5,
        "opctl_samples_filtered_total": 3,
        "opctl_samples_dropped_total": 0,
        "opctl_samples_pending": 1,
        "opctl_samples_lost_total": 2,
        'opctl_reasons_total{reason="idle"}': 3,
        'opctl_failing{part="store"}': 1,
        'opctl_failing{part="count"}': 0,
        "opctl_daemon_cpu_seconds_total": 0.25,
        "opctl_daemon_resident_memory_bytes": 4096,
    }


def test_any_path_makes_a_valid_label():
    assert checked_metrics(render(None, '/a "b"\\\n\udcff')) == {"opctl_up": 0}


def test_figure_of_a_newer_daemon_becomes_a_gauge_in_base_units():
    metrics = checked_metrics(render(STATUS | {"new": {"wait_ns": 5e8, "name": "x"}}, "/d"))

    assert {name: value for name, value in metrics.items() if "new" in name} == {
        "opctl_new_wait_seconds": 0.5
    }
