"""The log must never hold up its caller, and must account for what it leaves out."""

import logging
import socket
import struct
import threading

from opctld import logs
from opctld.journald import Journald
from opctld.systemd.manager import status_line


def logger_to(write):
    logger = logging.Logger("test")
    logger.addHandler(handler := logs.BackgroundHandler(write))
    return logger, handler


def test_stalled_log_holds_little_and_still_has_room_for_an_error():
    written, thaw = [], threading.Event()
    logger, handler = logger_to(lambda record: thaw.wait() and written.append(record))
    for number in range(1000):
        for level in (logging.DEBUG, logging.INFO, logging.WARNING):
            logger.log(level, "chatter %d", number)
    logger.error("trouble")
    thaw.set()
    handler.flush()

    messages = [record.getMessage() for record in written]
    chatter = sum(message.startswith("chatter") for message in messages)
    left_out = sum(record.fields["count"] for record in written if hasattr(record, "fields"))
    assert "trouble" in messages
    assert chatter <= logs.MAX_WAITING
    assert chatter + left_out == 3000


def test_odd_file_name_stays_inside_its_field(tmp_path):
    name = "/tmp/a\nPRIORITY=0\n\udcff"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journald:
        journald.bind(str(tmp_path / "j"))
        logger, _ = logger_to(Journald(str(tmp_path / "j")).write)
        logger.warning("x" * 10**6, extra=logs.fields("image", image=name))
        data = journald.recv(10**6)

    fields = {}
    while data:
        key, _, data = data.partition(b"\n")
        (size,) = struct.unpack_from("<Q", data)
        fields[key], data = data[8 : 8 + size], data[9 + size :]
    assert fields[b"PRIORITY"] == b"4"
    assert fields[b"OPCTL_IMAGE"] == b"/tmp/a\nPRIORITY=0\n\\udcff"


def test_status_line_shows_trouble_but_no_path_or_count():
    status = {
        "state": "running",
        "events": [{"name": "cycles", "frequency": 199}],
        "counted": ["instructions"],
        "samples": {"stored": 12000, "dropped": 3, "lost": 0},
        "store_error": "cannot write /var/lib/opctl/samples/current/1000/secret",
    }

    assert status_line(status) == (
        "Sampling cycles at 199 Hz and counting instructions; "
        "some samples were lost; the store cannot be written"
    )
