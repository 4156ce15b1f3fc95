"""A stripped program is sampled on the real kernel, deleted, and named from its debug file."""

import pytest

from tests.support.checks import assert_refused, assert_share
from tests.support.debugging import build_id, split
from tests.support.programs import WORKLOADS, compile_c, run

pytestmark = pytest.mark.needs_perf


@pytest.mark.parametrize(
    ("link_flag", "has_debuglink"),
    [("-Wl,--build-id", False), ("-Wl,--build-id", True), ("-Wl,--build-id=none", True)],
)
def test_a_debug_file_gives_names_and_lines(cli, scratch, monkeypatch, link_flag, has_debuglink):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    app = compile_c(scratch / "app", "spin.c", link_flag)
    debug_file = split(app, scratch / "elsewhere" / "app.debug", link=has_debuglink)
    other = compile_c(scratch / "other", "spin.c", "-DHOT=other")
    build = build_id(app)
    cli.start()
    run(app, 0.5)
    cli("shutdown")
    app.unlink()

    assert "hot" not in cli.stored("symbol")
    rows = cli.json("report", "--by", "symbol,line", "--debug-file", debug_file)["rows"]

    source = WORKLOADS / "spin.c"
    line = source.read_text().splitlines().index("BURNER(HOT)") + 1
    assert {row["line"] for row in rows if row["symbol"] == "hot"} == {f"{source}:{line}"}
    symbols = cli.stored("symbol", debug_file=debug_file)
    assert_share(symbols["hot"], symbols["hot"] + symbols["cold"], 0.75)
    assert_refused(cli.attempt("report", "-l", "--debug-file", other), 1, build, build_id(other))
