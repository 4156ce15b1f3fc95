"""The kernel's verifier takes each BPF program with room to spare. None is attached here."""

import ctypes
import struct

import pytest

from opcollect.bpf import loader, python, syscall
from opcollect.bpf.unwinder import BpfUnwinder, SharedMaps
from opcollect.events.event import DUMMY
from opcollect.perf import callgraph
from opcore.settings import Settings

pytestmark = pytest.mark.needs_perf

LIMIT = 1_000_000
# bpf_prog_info, as far as verified_insns. Linux fills that in from 5.16 on.
PROGRAM_INFO = struct.Struct("=216xI4x")


def test_no_program_takes_a_quarter_of_the_instructions_that_the_verifier_will_follow(monkeypatch):
    """Verifiers differ by a factor of several, and a program that is refused only costs stacks."""
    try:
        shared = SharedMaps()
    except OSError as error:
        pytest.skip(f"this kernel refuses the maps for unwind tables: {error.strerror}")
    followed, load = {}, loader.load

    def load_and_count(object_name, name, symbols):
        program = load(object_name, name, symbols)
        info = ctypes.create_string_buffer(PROGRAM_INFO.size)
        syscall.read_info(program, info)
        (followed[object_name, name],) = PROGRAM_INFO.unpack(info.raw)
        return program

    monkeypatch.setattr(loader, "load", load_and_count)
    monkeypatch.setattr(python, "_shared_programs", python._SharedPrograms)

    BpfUnwinder(shared, callgraph.with_stacks(DUMMY, Settings(callgraph="dwarf")), 1, 1)
    python.Reader(python.ProcessMap.create(), 1, python.Namespace.own(), owner=0)

    assert len(followed) == 7
    assert {name: count for name, count in followed.items() if count > LIMIT / 4} == {}
