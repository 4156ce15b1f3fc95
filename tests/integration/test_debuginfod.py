"""Debug files from servers on loopback: the real debuginfod, and some that misbehave."""

import contextlib
import http.server
import os
import socket
import subprocess
import threading
import urllib.request
from pathlib import Path

import pytest

from tests.support.checks import wait_until
from tests.support.debugging import Stripped, move, split
from tests.support.programs import compile_c


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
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
def answering(status, body=b"", length=None):
    """Yields its URL, and the list of paths that it is asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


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


@pytest.mark.parametrize("fault", ["it is build", "cut short", "not an ELF file", "MAXSIZE"])
def test_a_bad_answer_is_neither_used_nor_cached(tmp_path, monkeypatch, cache, fault):
    app = Stripped(tmp_path)
    body, length = app.debug_file.read_bytes(), None
    if fault == "it is build":
        other = compile_c(tmp_path / "other", "inlined.c", "-DSEED=2")
        body = split(other, tmp_path / "other.debug").read_bytes()
    elif fault == "cut short":
        length = len(body) + 1
    elif fault == "MAXSIZE":
        monkeypatch.setenv("DEBUGINFOD_MAXSIZE", "100")
    else:
        body = b"<html>Please sign in</html>"

    with answering(200, body, length) as (url, _):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert not app.is_named()

    assert fault in app.search_log()
    assert list((cache / app.image.build).iterdir()) == []


def test_a_silent_server_is_waited_for_once(tmp_path, monkeypatch):
    app = Stripped(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
        assert not app.is_named()

    assert sum("timed out" in warning for warning in app.warnings) == 1
    assert "not asked, since the server failed before" in app.search_log()
