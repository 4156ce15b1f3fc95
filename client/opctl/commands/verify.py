"""Check every file of every session, and what was kept of binaries. Exits with 1 on damage."""

import argparse

from opanalysis.load.verification import CheckResult, verify
from opcore.text import printable
from opctl.arguments.control import add_json
from opctl.arguments.reading import add_source, each_store, stores_from
from opctl.output import confirm, print_json
from opctl.streams import ReaderMayLeave


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    result, names = CheckResult(), []
    for store, found in each_store(stores_from(arguments), lambda store: verify(store.path)):
        result.add(found)
        names.append(store.name)
    with ReaderMayLeave():
        if arguments.json:
            print_json(
                {"ok": not result.problems, "files": result.files, "problems": result.problems}
            )
        elif result.problems:
            print(*map(printable, result.problems), sep="\n")
        else:
            confirm(f"All {result.files:,} files of {' and '.join(names)} are sound.")
    return 1 if result.problems else 0
