"""Call stacks: tables that the inspector builds, and the drain's walk along them.

A table maps file offsets to rules. A rule gives the caller's stack pointer, program counter and
three more registers, each as a register plus an offset, perhaps dereferenced. A mapping uses the
table of the very file that was inspected, never one found by build ID. Where no rule is sure there
is none, and the stack is truncated. builder.py lists the sources of rules.

Code without CFI is analysed. The analysis starts at global symbols and FDEs, then local symbols,
then pointers in relocations, and last wherever other code ends. It also visits what proven code
calls. It follows every branch, and tracks the stack pointer and its copies, the return address and
the saved registers. That covers realignment, alloca and stack probes. These are its rules of proof:

- Where paths meet, only what holds on all of them is kept.
- A return confirms the paths to it if the stack pointer and return address are as at the start. So
  does a jump into code whose rule finds the same caller, or a tail call from a known function.
- Any other return refutes the paths to it, back to the last call. So does an unknown instruction,
  the loss of the frame, or a call without a frame from a guessed start. If the refutation reaches
  the start, the function gets no rules.
- A call may never return, so the code after it needs its own confirmation. That is waived within a
  symbol's size if nothing in the function is refuted.
- Unconfirmed code gets no rules if a path from it is refuted, or calls with a misaligned stack.
- A start needs a confirmation too, unless proven code calls it, or it has a symbol and makes a call
  with an aligned stack.

Known limits:

- With AVX2, OpenSSL's SHA-256 and SHA-512 keep their frame's address below the stack pointer. The
  rule is right, but a copy of the stack does not reach there.
- CFI that looks ordinary is believed. That of LLVM's compilers, and so MKL's, is a few instructions
  late at some pushes and epilogues. clang 14's on arm64 is late in prologues.
- Without symbols, a path that is never taken may run into the next function and get a wrong rule,
  and a function that never returns has rules only up to its first call.
- The target of a computed goto has no rules if it ends in another and no return follows.
- APX, SME and memory tagging are unknown. A frame with SVE vectors needs a frame pointer.
- The work is bounded by the size of the code, and to a few seconds for a file.

test_unwind_ground_truth.py single-steps real libraries against a shadow stack.
test_unwind_analysis.py analyses libraries without their CFI, which it must never contradict.
test_unwind_decoding.py compares the decoders with capstone. `make bench BENCH_ARGS=callers` makes
longer runs.
"""
