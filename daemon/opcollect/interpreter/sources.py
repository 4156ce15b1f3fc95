"""Reads a Python source file for its digest and its functions' names. The inspector runs it."""

import hashlib
import re
from typing import BinaryIO

MAX_SOURCE_BYTES = 16 << 20
# Strings and comments are matched only to be passed over.
_TOKEN = re.compile(
    r'''"""(?:[^\\"]++|\\.|"(?!""))*+"""|\'\'\'(?:[^\\']++|\\.|'(?!\'\'))*+\'\'\''''
    r"""|"(?:[^\\"\n]++|\\.)*+"|'(?:[^\\'\n]++|\\.)*+'|#[^\n]*+|\\\n"""
    r"|(?P<bracket>[][(){}])"
    r"|^(?P<indent>[ \t]*+)(?=[^\s#])"
    r"(?:(?:async\s+)?(?P<kind>def|class)\s+(?P<name>\w+)|(?P<at>@))?",
    re.MULTILINE | re.DOTALL,
)


def read_source(file: BinaryIO, *, with_names: bool) -> tuple[str, dict[int, str]] | None:
    """Return the SHA-256, and perhaps `qualified_names`. A file that is too large has neither."""
    content = file.read(MAX_SOURCE_BYTES + 1)
    if len(content) > MAX_SOURCE_BYTES:
        return None
    names = qualified_names(content.decode("utf-8-sig", "replace")) if with_names else {}
    return hashlib.sha256(content).hexdigest(), names


def qualified_names(source: str) -> dict[int, str]:
    """Return the name of each nested function and class, by the line of its first decorator.

    Before 3.11, a code object does not have it. Compiling the file would cost far more.
    """
    text = re.sub(r"\r\n?", "\n", source)
    names = {}
    scopes: list[tuple[int, str]] = []
    line, counted, depth, decorated_at = 1, 0, 0, 0
    for token in _TOKEN.finditer(text):
        if bracket := token["bracket"]:
            depth += 1 if bracket in "([{" else -1
        elif (
            token["indent"] is not None
            and not depth
            and text[token.start() - 2 : token.start()] != "\\\n"
        ):
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            indent = len(token["indent"].expandtabs())
            while scopes and scopes[-1][0] >= indent:
                scopes.pop()
            if token["name"]:
                name = (scopes[-1][1] if scopes else "") + token["name"]
                if scopes:
                    names[decorated_at or line] = name
                scopes.append((indent, name + (".<locals>." if token["kind"] == "def" else ".")))
            decorated_at = (decorated_at or line) if token["at"] else 0
    return names
