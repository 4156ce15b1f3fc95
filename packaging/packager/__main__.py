import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from packager import deb, rpm, tree

_PACKERS = {"deb": deb.pack, "rpm": rpm.pack}


def main() -> None:
    parser = argparse.ArgumentParser(prog="packager")
    parser.add_argument("kind", choices=_PACKERS)
    parser.add_argument("--wheels", type=Path, required=True, help="opctl and all that it needs")
    parser.add_argument("--release", type=_release, required=True)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    os.umask(0o022)  # Whatever the builder's is, users must be able to read the installation.
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="opctl-packager-") as work:
        root = Path(work, "root")
        try:
            tree.lay_out(root, arguments.wheels)
            print(_PACKERS[arguments.kind](root, arguments.release, arguments.output.resolve()))
        except subprocess.CalledProcessError as error:
            sys.exit(f"packager: {error.cmd[0]} failed, so no {arguments.kind} was made")


def _release(text: str) -> str:
    if not re.fullmatch(r"[0-9][A-Za-z0-9.+~]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a release: give one like 2 or 1.site3")
    return text


main()
