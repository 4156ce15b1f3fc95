"""Check every file of every session, and what was kept of binaries. Exits with 1 on damage."""

import argparse

from opanalysis.load.inventory import Verdict, verify
from opcore.text import printable
from opctl.arguments.control import add_json
from opctl.arguments.reading import add_source, each_store, stores_from
from opctl.output import confirm, print_json
from opctl.streams import ReaderMayLeave


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    verdict, names = Verdict(), []
    for store, found in each_store(stores_from(arguments), lambda store: verify(store.path)):
        verdict.add(found)
        names.append(store.name)
    with ReaderMayLeave():
        if arguments.json:
            print_json(
                {"ok": not verdict.problems, "files": verdict.files, "problems": verdict.problems}
            )
        elif verdict.problems:
            print(*map(printable, verdict.problems), sep="\n")
        else:
            confirm(f"All {verdict.files:,} files of {' and '.join(names)} are sound.")
    return 1 if verdict.problems else 0
