"""Settings files as editors save them, as pipes, and when they cannot be read."""

import codecs
import os
import select
import threading
from unittest import mock

import pytest

from opcore import settings_file
from opcore.config import read_config
from opcore.errors import UsageError
from oprofile.daemonrc import Daemonrc

TEXT = '# Jörg\nimage = ["/opt/größe"]\nfrequency = 99\n'
VALUES = {"image": ["/opt/größe"], "frequency": 99}


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Return the place of the daemonrc, which also serves for a config file."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(settings_file, "_WRITER_WAIT_MS", 1)
    (tmp_path / ".oprofile").mkdir()
    return tmp_path / ".oprofile/daemonrc"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_text_is_the_same_however_it_was_saved(path, mark, encoding, line_end):
    path.write_bytes(mark + TEXT.replace("\n", line_end).encode(encoding))

    assert settings_file.read(str(path), "file", hint="") == TEXT


@pytest.mark.parametrize(
    "saved",
    [
        b"a = 1\nb = 2\n#\xf6",
        b"a = 1\rb = 2\r#\xf6",
        codecs.BOM_UTF8 + b"a = 1\r\nb = 2\r\n#\xf6",
        "a = 1\r\nb = 2\r\n#".encode("utf-16")[:-1],
    ],
)
def test_config_that_does_not_decode_is_refused_with_its_line(path, saved):
    path.write_bytes(saved)

    with pytest.raises(UsageError, match=":3: not UTF-8"):
        read_config(str(path))


def test_daemonrc_keeps_bytes_that_are_not_utf8(path):
    path.write_bytes(b"# J\xf6rg\n")
    settings = Daemonrc.load()
    settings.set_callgraph(4)
    settings.save()

    assert path.read_bytes() == b"# J\xf6rg\nCALLGRAPH=4\n"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkdir, "Is a directory"),
        (os.mkfifo, "nothing was written"),
        (lambda path: path.write_bytes(b"#" * (2**20 + 1)), "too large"),
    ],
)
def test_each_kind_of_file_is_refused_in_its_own_words(path, make, cause):
    make(path)
    descriptors = len(os.listdir("/proc/self/fd"))

    with pytest.raises(UsageError, match=cause) as config:
        read_config(str(path))
    with pytest.raises(UsageError, match=cause) as daemonrc:
        Daemonrc.load()

    assert "config file" in config.value.message
    assert "--config" in config.value.hint
    assert "config" not in daemonrc.value.message.replace(str(path), "") + daemonrc.value.hint
    assert "opcontrol" in daemonrc.value.hint
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_process_substitution_is_read_once_and_then_refused():
    """Reading it again, as a reload does, must not silently drop every setting."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as file:
            file.write(TEXT.encode())

        assert read_config(f"/dev/fd/{reading}") == VALUES
        with pytest.raises(UsageError, match="nothing was written"):
            read_config(f"/dev/fd/{reading}")


def test_writer_that_is_slower_than_the_wait_is_read_whole(path):
    reading, writing = os.pipe()

    def write():
        with open(writing, "wb", buffering=0) as file:
            for line in TEXT.splitlines(keepends=True):
                file.write(line.encode())

    def start_writer(*arguments, set_blocking=os.set_blocking):  # The wait is over by then.
        set_blocking(*arguments)
        threading.Thread(target=write).start()

    with open(reading, "rb"), mock.patch.object(os, "set_blocking", start_writer):
        assert read_config(f"/dev/fd/{reading}") == VALUES


def test_fifo_waits_for_a_writer_that_comes_after_the_reader(path, monkeypatch):
    monkeypatch.setattr(settings_file, "_WRITER_WAIT_MS", 60_000)
    os.mkfifo(path)

    def start_writer(poll=select.poll):  # The reader has opened it by then.
        threading.Thread(target=path.write_bytes, args=[TEXT.encode()]).start()
        return poll()

    with mock.patch.object(select, "poll", start_writer):
        assert read_config(str(path)) == VALUES


@pytest.mark.parametrize("link", ["opctl", "opctl/opctl.toml"])
def test_default_config_may_be_absent_but_not_behind_a_dangling_symlink(
    tmp_path, monkeypatch, link
):
    monkeypatch.setattr("opcore.config.DEFAULT_CONFIG", f"{tmp_path}/opctl/opctl.toml")
    (tmp_path / link).parent.mkdir(exist_ok=True)
    assert read_config(None) == {}

    (tmp_path / link).symlink_to(tmp_path / "unmounted")

    with pytest.raises(UsageError, match=r"cannot read the config file .*: No such file"):
        read_config(None)
