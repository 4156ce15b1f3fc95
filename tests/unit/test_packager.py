"""What the packager makes of the programs and of etc/. Guest tests install the packages."""

import gzip
import os
import re
import shutil
import subprocess
from importlib.metadata import EntryPoint

import pytest

from opctl.cli import COMMANDS
from packager import programs, tree
from tests.support.programs import run

# Its help starts lines with what roff takes for requests, and has what shells take for syntax.
_NEW_PROGRAM = """
import argparse

def main():
    parser = argparse.ArgumentParser(prog="opnew", description="Do news.\\n\\n.so is a suffix.")
    parser.add_argument("--into", metavar="DIR", help="./here by default")
    parser.add_argument("--mode", help="'none', [a:b] or `$(odd)`")
    parser.add_argument("-?", "--what", action="store_true", help="a glob, to a shell")
    parser.add_argument("--secret", help=argparse.SUPPRESS)
    parser.parse_args()
    raise AssertionError("the packager ran the program")

def by_hand():
    print("usage: opnew")
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    (folder / "opnew.py").write_text(_NEW_PROGRAM)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        new = programs.describe(EntryPoint("opnew", "opnew:main", "console_scripts"))
    tree.add_programs(folder, [*programs.find_programs(), new])
    return folder


def need(tool):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}, which this distribution does not pack")


def manual(root, name, section=1):
    """As it is shown, but on one line."""
    need("mandoc")
    page = gzip.decompress((root / f"usr/share/man/man{section}/{name}.{section}.gz").read_bytes())
    marked = run("mandoc", "-Tascii", "-Wwarning", input=page.decode())
    return " ".join(re.sub(".\b", "", marked).split())


def complete_in_bash(root, line):
    words = line.split(" ")
    script = f"""
        . usr/share/bash-completion/completions/{words[0]}
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        $(complete -p "$1" | sed 's/.*-F //; s/ .*//')
        echo "${{COMPREPLY[@]}}"
    """
    return run("bash", "-c", script, "bash", *words, cwd=root).split()


def test_every_command_has_a_clean_page_that_the_overview_lists(root):
    overview = manual(root, "opctl")

    for name, summary in COMMANDS.items():
        assert f"opctl-{name}(1) {summary}" in overview
        page = manual(root, f"opctl-{name}")
        assert f"opctl-{name} - {summary}" in page
        assert f"SYNOPSIS opctl {name} " in page
    assert "--frequency HZ samples a second" in manual(root, "opctl-start")


def test_daemon_is_in_section_8_without_its_private_options(root):
    page = manual(root, "opctld", 8)

    assert "--config FILE" in page
    assert "--launched" not in page


def test_new_program_gets_a_launcher_a_page_and_completion(root):
    page = manual(root, "opnew")

    assert os.access(root / "usr/bin/opnew", os.X_OK)
    assert "from opnew import main" in (root / "usr/bin/opnew").read_text()
    for text in ("opnew - do news", ".so is a suffix.", "./here by", "'none', [a:b] or `$(odd)`"):
        assert text in page
    assert complete_in_bash(root, "opnew --") == ["--help", "--into", "--mode", "--what"]


def test_program_with_no_parser_stops_the_build(root, monkeypatch):
    monkeypatch.syspath_prepend(root)

    with pytest.raises(SystemExit, match="`opnew --help` used no argparse parser"):
        programs.describe(EntryPoint("opnew", "opnew:by_hand", "console_scripts"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("opctl ", list(COMMANDS)),
        ("opctl shu", ["shutdown"]),
        ("opctl status --prom", ["--prometheus"]),
        ("opctl report --by sym", ["symbol"]),
        ("opctl report --session-dir u", ["usr"]),
        ("opctl report --session-dir opn", []),
        ("opctl start --config opn", ["opnew.py"]),
        ("opctld --conf", ["--config"]),
    ],
)
def test_bash_completes(root, line, expected):
    assert sorted(complete_in_bash(root, line)) == sorted(expected)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("opctl shu", "opctl shutdown"),
        ("opctl status --prom", "opctl status --prometheus"),
        ("opctl report --by sym", "opctl report --by symbol"),
        ("opnew --mo", "opnew --mode"),
    ],
)
def test_zsh_completes(root, typed, expected):
    need("zsh")
    # Completion runs only in the line editor. Enter is made to show the line, and to leave.
    (root / ".zshrc").write_text(
        "fpath=($PWD/usr/share/zsh/site-functions $fpath); autoload compinit; compinit -u\n"
        "show() { print -r -- $BUFFER >line; exit }; zle -N accept-line show; PS1=ready\n"
    )
    script = "zmodload zsh/zpty; zpty z zsh -di; zpty -r z _ '*ready*'; zpty -w z $1; zpty -r z"
    environment = {"PATH": os.environ["PATH"], "ZDOTDIR": str(root), "TERM": "vt100"}
    subprocess.run(
        ["zsh", "-fc", script, "zsh", f"{typed}\t"], cwd=root, env=environment, capture_output=True
    )

    assert (root / "line").read_text().strip().removesuffix("=") == expected


def test_whatever_is_added_to_etc_or_the_units_is_installed(tmp_path):
    places = {
        "etc/slurm/prolog": "/etc/opctl/slurm/prolog",
        "packaging/systemd/new.timer": "/usr/lib/systemd/system/new.timer",
        "packaging/systemd/new.sysusers": "/usr/lib/sysusers.d/new.conf",
        "packaging/systemd/new.tmpfiles": "/usr/lib/tmpfiles.d/new.conf",
    }
    for name in places:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o700 if "prolog" in name else 0o600)

    tree.add_system_files(tmp_path / "root", tmp_path)

    installed = tree.installed_paths(tmp_path / "root", "**/*")
    assert {str(path): os.stat(f"{tmp_path}/root{path}").st_mode & 0o777 for path in installed} == {
        place: 0o755 if "prolog" in place else 0o644 for place in places.values()
    }
