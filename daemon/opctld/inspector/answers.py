"""Checks what an inspector answers, since a hostile file may have taken it over."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import msgpack

from opcollect.interpreter.binaries import MAX_LOOP_PARTS, Interpreter
from opcollect.interpreter.code_objects import CodeObject
from opcollect.interpreter.layouts import Layout

_BUILD = re.compile(r"(sha256:)?[0-9a-f]{16,128}")
_DIGEST = re.compile(r"[0-9a-f]{64}")
_CODE_TYPES = [str, str, int, bool, bytes, bytes]


class InspectionFailed(Exception):
    def __init__(self, reason: str, *, is_fault_of_file: bool = False) -> None:
        super().__init__(reason)
        self.is_fault_of_file = is_fault_of_file


def malformed() -> InspectionFailed:
    return InspectionFailed("the inspector's answer is malformed", is_fault_of_file=True)


@contextlib.contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, AttributeError, msgpack.UnpackException) as error:
        raise malformed() from error


def _number(value: object, limit: int, least: int = 0) -> int:
    if type(value) is not int or not least <= value < limit:
        raise malformed()
    return value


def build_in(reply: dict[str, Any]) -> str:
    build = reply.get("build")
    if not isinstance(build, str) or not _BUILD.fullmatch(build):
        raise malformed()
    return build


def interpreter_in(reply: dict[str, Any]) -> Interpreter | None:
    if reply.get("interpreter") is None:
        return None
    with _checking():
        runtime, code_type, loop, layout = reply["interpreter"]
        return Interpreter(
            _number(runtime, 2**63, -(2**63)),
            _number(code_type, 2**63, -(2**63)),
            tuple((_number(at, 2**63), _number(n, 2**32)) for at, n in loop[:MAX_LOOP_PARTS]),
            Layout(*(_number(offset, 2**16) for offset in layout)),
        )


def code_objects_in(content: bytes, count: int) -> list[CodeObject | None]:
    with _checking():
        listed = msgpack.unpackb(content, unicode_errors="surrogateescape")
        if len(listed) != count:
            raise malformed()
        return [None if fields is None else _code_object(fields) for fields in listed]


def _code_object(fields: list[Any]) -> CodeObject:
    code = CodeObject(*fields)
    if list(map(type, code)) != _CODE_TYPES or len(code.starts) != len(code.lines) // 4 * 4:
        raise malformed()
    if len(code.lines) % 4 or "\0" in code.file:
        raise malformed()
    _number(code.first_line, 2**31)
    return code


def source_in(content: bytes) -> tuple[str, dict[int, str]] | None:
    with _checking():
        if (read := msgpack.unpackb(content, strict_map_key=False)) is None:
            return None
        digest, names = read
        if not (_DIGEST.fullmatch(digest) and all(type(name) is str for name in names.values())):
            raise malformed()
        return digest, names
