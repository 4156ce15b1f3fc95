"""Stacks on a real arm64 kernel, of a program without frame pointers."""

import shutil

import pytest

from tests.support import frames, pythons
from tests.support.command import Opctl
from tests.support.frames import EXPECTED, assert_none_invented, samples_like, stacks_of

pytestmark = pytest.mark.timeout(900)


def sampled(in_guest, program, copy, callgraph, *kinds):
    command = [str(program), "0.2", *kinds]
    in_guest("sample", command=command, copy=str(copy), callgraph=callgraph, frequency=1000)
    return stacks_of(Opctl(copy))


def test_dwarf_gets_through_every_kind_of_frame(in_guest, compiler, share):
    flags = *compiler.flags, *frames.NO_FRAME_POINTERS, "-mbranch-protection=pac-ret"
    program = frames.compile_frames(share / "arm64/frames", *flags, compiler="clang")

    stacks = sampled(in_guest, program, share / "dwarf", "dwarf", *frames.KINDS)

    missing = [kind for kind in frames.KINDS if not samples_like(stacks, EXPECTED[kind])]
    assert not missing, stacks.most_common(30)
    assert samples_like(stacks, r"\[truncated\].*") <= 0.01 * stacks.total(), stacks
    assert_none_invented(stacks)


def test_bpf_walks_frames_of_any_size_and_samples_in_the_kernel(in_guest, compiler, share):
    flags = *compiler.flags, *frames.NO_FRAME_POINTERS, "-mbranch-protection=pac-ret"
    program = frames.compile_frames(share / "arm64/frames-bpf", *flags, compiler="clang")
    kinds = "huge_frame", "alternate_stack", "kernel"
    command = [str(program), "1", *kinds * 5]

    in_guest("sample", command=command, copy=str(share / "bpf"), callgraph="dwarf", frequency=200)

    frames.assert_walked_in_kernel(Opctl(share / "bpf"), kinds)


def test_frame_pointers(in_guest, compiler, share):
    flags = *compiler.flags, "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer"
    program = frames.compile_frames(share / "arm64/frames-fp", *flags, compiler="clang")

    stacks = sampled(in_guest, program, share / "fp", "fp", "leaf")

    assert samples_like(stacks, EXPECTED["leaf"]) >= 0.8 * stacks.total(), stacks


def test_python_frames(in_guest, compiler, share):
    library = pythons.compile_library(share / "arm64", *compiler.flags, compiler="clang")
    script, copy = shutil.copy(pythons.KINDS_SCRIPT, share), share / "python"
    command = [pythons.SYSTEM_PYTHON, script, str(library), "2", *pythons.EXPECTED]

    in_guest("sample", command=command, copy=str(copy), callgraph="dwarf", frequency=100)

    pythons.assert_kinds_seen(pythons.folded(Opctl(copy)), pythons.EXPECTED)
