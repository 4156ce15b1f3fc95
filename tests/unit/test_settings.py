"""Options and the config file."""

import re
import tomllib
from pathlib import Path

import pytest

from opcore import patterns
from opcore.config import read_config
from opcore.errors import UsageError
from opcore.settings import SETTINGS, Settings

SHIPPED = Path(__file__).parents[2] / "etc" / "opctl.toml"


def test_shipped_config_documents_every_setting_with_its_default():
    values = tomllib.loads(re.sub(r"^#(?=\w+ = )", "", SHIPPED.read_text(), flags=re.MULTILINE))

    assert list(values) == list(SETTINGS)
    commented = {name: values[name] for name in values.keys() - read_config(str(SHIPPED)).keys()}
    assert Settings.parse(commented) == Settings()


def test_shipped_config_leaves_the_hardware_counters_to_users_and_records_ranks_and_stacks():
    assert read_config(str(SHIPPED)) == {
        "event": ["cpu-clock"],
        "frequency": 43,
        "separate": ["rank"],
        "callgraph": "dwarf",
    }


def test_settings_read_back_as_written():
    settings = Settings.parse(
        {
            "cpu": "0,2-3",
            "flush_interval": "1.5s",
            "buffer_size": "100 KiB",
            "separate": "cpu,thread",
        }
    )

    assert (settings.cpu, settings.flush_interval) == ((0, 2, 3), 1_500_000_000)
    assert (settings.buffer_size, settings.separate) == (128 * 1024, ("cpu", "thread"))
    assert Settings.parse(settings.as_written()) == settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("frequency", value) for value in (0, -1, "fast", "1e3", True, 10**9, [1], "\uff19")],
        *[("flush_interval", value) for value in ("10 parsecs", "0s", "", "1s; id")],
        *[("cpu", value) for value in ("3-1", "0,,1", "0-999999999", -1, 1.5)],
        *[("image", value) for value in ("relative", "", 7, ["all", "/a"], "/a\0")],
        ("separate", "lib"),
        ("dependents", "all"),
        ("buffer_size", "2G"),
    ],
)
def test_bad_value_is_refused_by_name_with_a_cure(name, value):
    with pytest.raises(UsageError, match=f"^{name}: ") as caught:
        Settings.parse({name: value})
    assert caught.value.hint


@pytest.mark.parametrize(
    "saved",
    [
        b'frequency = 99\nflush_interval = "10s"\n',
        b'\xef\xbb\xbffrequency = 99\r\nflush-interval = "10 s"\r\n',
        b'# a note\rfrequency = 99\rflush_interval = "10 seconds"\r',
        'frequency = "99 Hz"\nflush_interval = 10'.encode("utf-16"),
    ],
)
def test_config_is_read_however_it_was_saved(tmp_path, saved):
    (tmp_path / "c.toml").write_bytes(saved)

    assert Settings.parse(read_config(str(tmp_path / "c.toml"))) == Settings(frequency=99)


@pytest.mark.parametrize("size", ["1G", "1GB", "1 GiB", "1gb", "1024M", 2**30])
def test_a_size_is_the_same_however_it_is_spelt(size):
    assert Settings.parse({"max_disk": size, "retention": "1y"}) == Settings(
        max_disk=2**30, retention=365 * 86400 * 10**9
    )


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ("# note\nfrequncy = 5\n", "c.toml:2: unknown setting 'frequncy'", "frequency"),
        ('\n\nslice = "soon"\n', "c.toml:3: slice: 'soon' is not a duration", "10s"),
        ("[daemon]\nfrequency = 5\n", "c.toml:1: unknown setting 'daemon'", "frequency"),
        ("slice = 1m\n", "c.toml:1: cannot read 'slice = 1m'", 'write slice = "1m"'),
        ("\r\nmax_disk: 1 GiB  # all\r\n", "c.toml:2: ", 'write max_disk = "1 GiB"'),
        ("verbose = True", "c.toml:1: ", "write verbose = true"),
        ("frequency = 5\nfrequency = 6\n", "c.toml:2: ", "once"),
        ("keep = \u201cnone\u201d\n", "c.toml:1: ", "straight quotes"),
        ('slice = "1m"\nimage = [\n\n', "c.toml:2: cannot read 'image = ['", "quotes"),
        ('MAX_DISK = "1G"', "c.toml:1: unknown setting", "did you mean"),
        ('retention = "1M"', "c.toml:1: retention: '1M' could mean minutes or months", "30d"),
    ],
)
def test_bad_config_names_its_line(tmp_path, text, message, hint):
    (tmp_path / "c.toml").write_text(text)

    with pytest.raises(UsageError, match=re.escape(message)) as caught:
        read_config(str(tmp_path / "c.toml"))
    assert hint in caught.value.hint


def test_image_entries_are_anchored_where_the_client_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tool").touch(0o755)
    (tmp_path / "a,b").touch()

    assert patterns.entries_of(r"later,tool,libm*,[kernel],x\,y") == [
        f"{tmp_path}/later",
        f"{tmp_path}/bin/tool",
        "*/libm*",
        "[kernel]",
        f"{tmp_path}/x,y",
    ]
    assert patterns.entries_of("a,b") == [f"{tmp_path}/a,b"]
