"""Runs one target under libFuzzer: `python -m tests.fuzz.guided TARGET [LIBFUZZER ARGUMENT...]`."""

import importlib.util
import random
import sys
from pathlib import Path

import atheris

from tests.fuzz import catalog, mutation, sanitized


def mutate(data, max_size, seed):
    chance = random.Random(seed)
    if chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    return mutation.mutate(data, chance)[:max_size]


def main():
    name = sys.argv.pop(1)
    with atheris.instrument_imports(
        include=["opcore", "opcollect", "opctld", "opanalysis", "opctl"]
    ):
        target = catalog.load(name)
    if not Path(importlib.util.find_spec("opcore").origin).is_relative_to(sanitized.LIBRARY):
        sys.exit("the packages are not the sanitized ones: run this through `make fuzz`")
    corpus = sanitized.FOLDER / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate([*target.seeds(), *catalog.findings(name)]):
        (corpus / f"seed-{number}").write_bytes(data)
    atheris.Setup(sys.argv, target.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
