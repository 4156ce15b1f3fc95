/* Hot code in a header, two inlined calls deep. The tests find its lines by their comments. */
static inline __attribute__((always_inline)) unsigned long innermost(unsigned long state)
{
    __asm__ volatile(".globl in_header\n.hidden in_header\nin_header: nop"); /* HEADER */
    return state * state + 1;
}

static inline __attribute__((always_inline)) unsigned long middle(unsigned long state)
{
    return innermost(state) + 3; /* MIDDLE */
}
