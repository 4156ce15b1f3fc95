/* Needs no library, so it can also be linked to look like a kernel or a module. */
#include "inlined.h"

#ifndef SEED
#define SEED 1
#endif

static __attribute__((noinline, used)) unsigned long outer(unsigned long state)
{
    return middle(state + SEED) ^ 5; /* OUTER */
}

__attribute__((noinline, section(".text.unlikely"))) int rare(int count)
{
    __asm__ volatile(".globl in_rare\n.hidden in_rare\nin_rare: nop"); /* RARE */
    return count + 7;
}

int main(int argc, char **argv)
{
    return outer(argc) == 0 && rare(argc) == 0;
}
