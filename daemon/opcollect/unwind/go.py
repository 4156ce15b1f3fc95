"""Rules for Go code, from the frame sizes that its runtime keeps for its own stack traces."""

from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import RuleKind
from opcore.elf.file import ElfFile
from opcore.elf.gopclntab import TOP_FRAME, WRITES_SP, GoFunction, go_functions

_X86_SP, _X86_PC = 7, 16
_ARM64_SP, _ARM64_PC = 31, 32
_MAX_FRAME_BYTES = 1 << 30
# A signal handler makes it look as if the interrupted instruction had called these.
_INJECTED = (b"runtime.asyncPreempt", b"runtime.sigpanic", b"runtime.sigpanic0")
# The kernel, a debugger or C calls these. The table does not say where they keep its registers.
_CALLED_FROM_OUTSIDE = (b"runtime.sigtramp", b"runtime.debugCallV2", b"crosscall2")


def infer_rules(elf: ElfFile, rows: Rows) -> None:
    """Add the rules of a Go program. Any other file adds none."""
    functions = go_functions(elf)
    # Go 1.16 has no flags, so nothing tells which of its functions switch stacks.
    if any(function.flags & TOP_FRAME for function in functions):
        is_x86 = elf.machine == "EM_X86_64"
        for function in functions:
            _add(function, rows, is_x86)


def _add(function: GoFunction, rows: Rows, is_x86: bool) -> None:
    start, size, name, flags, frame_sizes = function
    is_injected = name in _INJECTED
    if flags & TOP_FRAME and name not in _CALLED_FROM_OUTSIDE:
        # A goroutine begins with a return address just inside goexit, which has this flag.
        rows.infer(start, start + size, RuleKind.ENTRY)
    elif flags & WRITES_SP or name in _CALLED_FROM_OUTSIDE or (is_injected and not is_x86):
        # On arm64, an injected call has a further frame that no table describes.
        rows.forbid(start, start + size)
    else:
        kind = RuleKind.SIGNAL if is_injected else RuleKind.ORDINARY
        first = start
        for length, frame_bytes in frame_sizes:
            end = start + length
            if not 0 <= frame_bytes < _MAX_FRAME_BYTES:
                rows.forbid(first, end)
            elif is_x86:
                rows.infer(first, end, kind, (_X86_SP, frame_bytes + 8), {_X86_PC: -8})
            else:
                # The link register is at the bottom of the frame, from the moment there is one.
                saved = {_ARM64_PC: -frame_bytes} if frame_bytes else None
                rows.infer(first, end, kind, (_ARM64_SP, frame_bytes), saved)
            first = end
