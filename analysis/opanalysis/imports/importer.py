"""Converts an input in a scratch folder, so that the store is touched only once that has worked."""

import importlib
import tempfile
from typing import NamedTuple

from opanalysis.imports.conversion import Converted, Options
from opanalysis.imports.kinds import kind_of
from opanalysis.imports.publishing import Published, publish_session
from opcore.store import layout

# Each has convert(path, scratch, options). Only the one that is needed is imported.
_CONVERTERS = {"perf": "opanalysis.imports.perf", "oprofile": "opanalysis.imports.oprofile"}


class Imported(NamedTuple):
    converted: Converted
    published: Published


def import_into(
    session_dir: str,
    path: str,
    options: Options,
    *,
    session: str | None = None,
    is_forced: bool = False,
) -> Imported:
    if session is not None:
        layout.check_session_name(session)
    converter = importlib.import_module(_CONVERTERS[kind_of(path)])
    with tempfile.TemporaryDirectory(prefix="opctl-import-") as scratch:
        converted: Converted = converter.convert(path, scratch, options)
        published = publish_session(
            scratch, session_dir, path, converted, session, is_forced=is_forced
        )
    return Imported(converted, published)
