"""Reads the rules that say which category a frame's code belongs to: the site's, then opctl's."""

import fnmatch
import functools
import os
import re
import tomllib
from collections.abc import Callable
from typing import Any, NamedTuple

from opanalysis.frames import Frame
from opcore import settings_file
from opcore.errors import UsageError
from opcore.model.images import Image
from opcore.text import nearest

CATEGORIES = ("application", "math", "mpi", "threading", "memory", "io", "kernel", "unknown")
# Stands in a rule for the category of whatever called the code.
CALLER = "caller"
SITE_RULES = "/etc/opctl/categories.toml"
_GLOB_KEYS = ("images", "functions", "unnamed_before")
_HINT = 'write each as [[rule]], with category = "math" and images = ["libsolver*"]'

_Test = Callable[[str], object] | None


class Rule(NamedTuple):
    """It matches a frame that passes each of its tests."""

    category: str
    is_for_kernel: bool
    images: _Test
    functions: _Test
    unnamed_before: _Test

    def covers(self, image: Image) -> bool:
        names = image.path, image.path.rpartition("/")[2]
        is_named = not self.images or any(map(self.images, names))
        return self.is_for_kernel == image.kind.is_privileged and is_named


def first_match(frame: Frame, *, only_by_image: bool = False) -> Rule | None:
    """Return the first rule that matches a frame, or the first of those that name images."""
    name = _bare_name(frame.function)
    for rule in _rules_for(frame.image, frame.build):
        if (
            (rule.images or not only_by_image)
            and (not rule.functions or rule.functions(name))
            and (not rule.unnamed_before or rule.unnamed_before(frame.next_function))
        ):
            return rule
    return None


@functools.lru_cache(maxsize=4096)
def _rules_for(path: str, build: str | None) -> list[Rule]:
    return [rule for rule in rules() if rule.covers(Image(path, build))]


def _bare_name(label: str) -> str:
    """Return a name without the file that tells it from its namesakes, or a clone's suffix."""
    if "." not in label and "[" not in label:
        return label
    return re.sub(r"( \[[^\]]*\]|\.(isra|part|constprop|cold|llvm)(\.\d+)?)+$", "", label)


@functools.cache
def rules() -> list[Rule]:
    """Return all rules in order."""
    return [rule for path in rule_files() for rule in read_rules(path)]


def rule_files() -> list[str]:
    """Return their paths in order. $OPCTL_CATEGORIES names a file of the user's own."""
    paths = [os.environ.get("OPCTL_CATEGORIES"), SITE_RULES if os.path.exists(SITE_RULES) else None]
    return [*filter(None, paths), os.path.join(os.path.dirname(__file__), "categories.toml")]


def read_rules(path: str) -> list[Rule]:
    text = settings_file.read(path, "file of category rules", hint="repair or remove it")
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: {error}", _HINT) from None
    listed = table.pop("rule", [])
    if table or not (isinstance(listed, list) and all(isinstance(one, dict) for one in listed)):
        raise UsageError(f"{path} holds something other than rules", _HINT)
    return [_rule(one, f"{path}: rule {number}") for number, one in enumerate(listed, 1)]


def _rule(table: dict[str, Any], place: str) -> Rule:
    keys, choices = ["category", "kernel", *_GLOB_KEYS], [*CATEGORIES, CALLER]
    for key in table.keys() - keys:
        hint = nearest(key, keys) or f"the keys are {', '.join(keys)}"
        raise UsageError(f"{place} has the unknown key {key!r}", hint)
    category = str(table.get("category", "")).strip().lower()
    if category not in choices:
        raise UsageError(
            f"{place} has no known category",
            hint=nearest(category, choices) or f"choose from {', '.join(choices)}",
        )
    if not isinstance(is_for_kernel := table.get("kernel", False), bool):
        raise UsageError(f"{place}: kernel is not true or false", "write one, with no quotes")
    tests = [_test(table.get(key, []), f"{place}: {key}") for key in _GLOB_KEYS]
    if not any(tests):
        raise UsageError(f"{place} would match all code", hint="give it images or functions")
    return Rule(category, is_for_kernel, *tests)


def _test(given: object, place: str) -> _Test:
    globs: list[Any] = given if isinstance(given, list) else [given]
    if not all(isinstance(glob, str) and glob for glob in globs):
        raise UsageError(f"{place} is not a list of globs", _HINT)
    # Compiling hundreds of globs would take longer than the rest of a short report.
    exact, by_literal = frozenset(globs), dict[str, list[str]]()
    for glob in globs:
        if wildcard := re.search(r"[*?\[]", glob):
            literal = max(re.split(r"\[\]?[^\]]*\]|[*?]", glob[wildcard.start() :]), key=len)
            by_literal.setdefault(max(glob[: wildcard.start()], literal, key=len), []).append(glob)

    def matches(name: str) -> bool:
        for part in filter(name.__contains__, by_literal):
            if any(fnmatch.fnmatchcase(name, glob) for glob in by_literal[part]):
                return True
        return name in exact

    return matches if globs else None
