"""What a process's memory holds in place of a code object, and the file that it names."""

import io
import os
import struct

import msgpack

from opcollect.interpreter import code_objects, sources
from opctld.inspector import answers


def seeds():
    table = seeds.__code__.co_linetable
    for minor in (8, 10, 11):
        yield struct.pack("<iH3H2B2x", 7, minor, 2, 4, len(table), 2, 1) + b"f\0a.py" + table
    yield b'class A:\n @b(\n1)\n def c(d):\n  """def e(): (\n"""\n  def f(): pass\n'


def check(data):
    code = code_objects.decode(data)
    packed = msgpack.packb([code], unicode_errors="surrogateescape")
    assert len(packed) <= 9 * (len(data) + 2)
    (checked,) = answers.code_objects_in(packed, 1)
    assert (checked and os.fsencode(checked.name)) == (code and os.fsencode(code.name))
    assert answers.source_in(msgpack.packb(sources.read_source(io.BytesIO(data), with_names=True)))
