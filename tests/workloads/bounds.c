/* A library whose functions are hard to bound: a static one between two exported ones, and
 * assembly that states no size. Build it with -fno-toplevel-reorder. */
#include "burn.h"

BURNER(before)
static BURNER(hidden)
BURNER(after)

void *reach_hidden(void) { return hidden; }

__asm__(".pushsection .sizeless, \"ax\"\n"
        ".globl first_sizeless, last_sizeless, framed_sizeless\n"
        "framed_sizeless: .cfi_startproc; .fill 16, 1, 0; .cfi_endproc\n"
        ".cfi_startproc; .fill 48, 1, 0; .cfi_endproc\n"
        "first_sizeless: .fill 32, 1, 0\n"
        "last_sizeless: .fill 64, 1, 0\n"
        ".popsection");
