"""Debug files from servers on loopback: the real debuginfod, and some that misbehave."""

import base64
import contextlib
import http.server
import os
import re
import signal
import socket
import subprocess
import threading
import urllib.request
from pathlib import Path

import psutil
import pytest

from opanalysis.symbols.files import debuginfod as client
from tests.support.checks import wait_until
from tests.support.command import OPCTL
from tests.support.debugging import Stripped, move, split
from tests.support.programs import compile_c


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("DEBUGINFOD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DEBUGINFOD_URLS", "")
    return tmp_path / "cache"


@contextlib.contextmanager
def debuginfod(folder, *queries):
    """Yields its URL once it can answer the queries."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert server.poll() is None
        with contextlib.suppress(OSError):
            for query in queries:
                urllib.request.urlopen(f"{url}/{query}", timeout=10).close()
            return True

    command = ["debuginfod", "-d", ":memory:", "-c", "1", "-p", str(port), "-F", folder]
    shim = compile_c(folder.parent / "loopback.so", "loopback.c", "-shared", "-fPIC")
    environment = os.environ | {"LD_PRELOAD": str(shim)}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **quiet) as server:
        try:
            wait_until(is_ready)
            yield url
        finally:
            server.kill()


@contextlib.contextmanager
def answering(status, body=b"", length=None, login=None, headers=None):
    """Yields its URL, and the list of paths that it is asked for.

    A `length` of 0 is not sent. The list `headers` gets those of each request.
    """
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if headers is not None:
                headers.append(self.headers)
            if (
                login
                and self.headers["Authorization"] != f"Basic {base64.b64encode(login).decode()}"
            ):
                self.send_error(401)
                return
            self.send_response(status)
            if length != 0:
                self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


@contextlib.contextmanager
def silent(scheme="http"):
    """Yields its URL, and the socket on which it listens."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        yield f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", listener


def cached(cache):
    return list(cache.glob("*/**/*"))


def test_the_server_supplies_both_files_and_the_cache_outlives_it(tmp_path, monkeypatch, cache):
    app = Stripped(tmp_path, keep="none")
    binary = move(app.path, app.debug_file.parent / "app")
    queries = [f"buildid/{app.image.build}/{kind}" for kind in ("debuginfo", "executable")]

    with debuginfod(binary.parent, *queries) as url, answering(404) as (without, _):
        assert not app.is_named()
        monkeypatch.setenv("DEBUGINFOD_URLS", f"{without} {url}/")
        assert app.is_named()
        assert f"{url}/{queries[0]}: downloaded" in app.search_log()

    assert app.is_named()
    assert app.warnings == []
    assert app.files().debug == str(cache / app.image.build / "debuginfo")
    assert Path(app.files().binary).read_bytes() == binary.read_bytes()


def test_a_miss_is_remembered_for_a_while(tmp_path, monkeypatch, cache):
    app = Stripped(tmp_path)
    with answering(404) as (url, asked):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert not app.is_named()
        assert not app.is_named()
        assert len(asked) == 1

    os.utime(cache / app.image.build / "debuginfo", (0, 0))
    with answering(200, app.debug_file.read_bytes()) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert app.is_named()


@pytest.mark.parametrize(
    "fault", ["it is build", "partial file", "not an ELF file", "MAXSIZE", "larger", "503"]
)
def test_a_bad_answer_is_neither_used_nor_cached(tmp_path, monkeypatch, cache, fault):
    app = Stripped(tmp_path)
    body, length = app.debug_file.read_bytes(), None
    if fault == "it is build":
        other = compile_c(tmp_path / "other", "inlined.c", "-DSEED=2")
        body = split(other, tmp_path / "other.debug").read_bytes()
    elif fault == "partial file":
        length = len(body) + 1
    elif fault in ("MAXSIZE", "larger"):
        length = None if fault == "MAXSIZE" else 0
        monkeypatch.setenv("DEBUGINFOD_MAXSIZE", "100")
    elif fault == "not an ELF file":
        body = b"<html>Please sign in</html>"

    with answering(503 if fault == "503" else 200, body, length) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert not app.is_named()

    assert fault in app.search_log()
    assert cached(cache) == []


# With https the silence falls within the connecting, which the library's own timeout leaves out.
@pytest.mark.parametrize(
    ("scheme", "limit"), [("http", "TIMEOUT"), ("https", "TIMEOUT"), ("http", "MAXTIME")]
)
def test_a_silent_server_is_waited_for_once(tmp_path, monkeypatch, scheme, limit):
    app = Stripped(tmp_path)
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "0")
    monkeypatch.setenv(f"DEBUGINFOD_{limit}", "1")
    with silent(scheme) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert not app.is_named()

    assert sum("timed out" in warning for warning in app.warnings) == 1
    assert "not asked, since the server failed before" in app.search_log()


def test_servers_that_fail_do_not_hide_the_next(tmp_path, monkeypatch):
    app = Stripped(tmp_path)
    with (
        socket.socket() as closed,
        answering(200, b"<html>Please sign in</html>") as (portal, _),
        answering(200, app.debug_file.read_bytes()) as (url, _),
    ):
        closed.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv(
            "DEBUGINFOD_URLS", f"alice:secret@{dead} file://{tmp_path} {portal} {url}"
        )
        assert app.is_named()

    (warning,) = app.warnings
    assert f"server {dead} failed" in warning
    assert "secret" not in warning + app.search_log()
    assert f"{tmp_path}/buildid/{app.image.build}/debuginfo: there is no such" in app.search_log()


def test_a_password_is_sent_and_never_shown(tmp_path, monkeypatch, capfd):
    app = Stripped(tmp_path)
    monkeypatch.setenv("DEBUGINFOD_VERBOSE", "1")
    monkeypatch.setenv("DEBUGINFOD_PROGRESS", "1")
    with answering(200, app.debug_file.read_bytes(), login=b"alice:secret@2") as (url, asked):
        monkeypatch.setenv("DEBUGINFOD_URLS", url.replace("//", "//alice:secret1@"))
        assert not app.is_named()
        assert len(asked) == 1
        (warning,) = (warning for warning in app.warnings if "debuginfod" in warning)
        assert f"{url} failed" in warning
        assert "401; check the user and the password" in warning
        shown = [*app.warnings, app.search_log()]

        # At once, since a refusal is no miss.
        monkeypatch.setenv("DEBUGINFOD_URLS", url.replace("//", "//alice:secret%402@"))
        assert app.is_named()

    assert not re.search("alice|secret", " ".join([*shown, app.search_log(), *capfd.readouterr()]))


def test_an_ima_policy_is_no_server(tmp_path, monkeypatch):
    app = Stripped(tmp_path)
    with answering(404) as (signed, asked), answering(200, app.debug_file.read_bytes()) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:enforcing {signed} ima:ignore {url}")
        assert app.is_named()

    assert app.warnings == []
    assert f"{signed}{asked[0]}: the server answered 404" in app.search_log()
    assert "ima:" not in app.search_log()


def test_an_ima_policy_reaches_the_library_with_each_server_that_follows_it():
    servers = client._servers_of(["a", "ima:enforcing", "b", "c", "ima:ignore", "d"])

    assert [server.urls for server in servers] == [
        *("a", "ima:enforcing b", "ima:enforcing c", "ima:enforcing ima:ignore d")
    ]


@pytest.mark.parametrize(("value", "sent"), [("0", None), ("1G", str(16 * 1024**3))])
def test_a_limit_of_0_is_none_and_a_word_is_the_default(tmp_path, monkeypatch, value, sent):
    app = Stripped(tmp_path)
    for limit in ("TIMEOUT", "MAXTIME", "MAXSIZE"):
        monkeypatch.setenv(f"DEBUGINFOD_{limit}", value)
    headers = []
    with answering(200, app.debug_file.read_bytes(), headers=headers) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert app.is_named()

    assert headers[0]["X-DEBUGINFOD-MAXSIZE"] == sent


def test_a_download_is_not_dated_before_the_samples(tmp_path, monkeypatch):
    app = Stripped(tmp_path)
    with answering(200, app.debug_file.read_bytes()) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert app.is_named()

    assert os.stat(app.files().debug).st_mtime >= app.debug_file.stat().st_mtime


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_download_ends_with_its_command(tmp_path, monkeypatch, cache, number):
    app = Stripped(tmp_path)
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "0")
    command = [OPCTL, "report", "-l", "--session-dir", app.store]
    with silent() as (url, listener):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        with (
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as report,
            listener.accept()[0] as connection,
        ):
            connection.settimeout(120)
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n\x7fELF")
            wait_until(lambda: any(f.stat().st_size for f in cache.glob("**/debuginfo.*")))
            (helper,) = psutil.Process(report.pid).children()
            assert url not in " ".join(helper.cmdline())
            report.send_signal(number)
            assert "Traceback" not in report.communicate(timeout=120)[1]
            assert connection.recv(1) == b""

    assert report.returncode in (-number, 128 + number)
    wait_until(lambda: not cached(cache))


def test_without_the_library_one_warning_has_the_cure(tmp_path, monkeypatch):
    app = Stripped(tmp_path)
    monkeypatch.setattr(client, "LIBRARY", "libabsent.so.1")
    with answering(200, app.debug_file.read_bytes()) as (url, asked):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert not app.is_named()

    (warning,) = (warning for warning in app.warnings if "debuginfod" in warning)
    assert "install libdebuginfod1" in warning
    assert asked == []
