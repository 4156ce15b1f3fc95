/* Calls through every kind of PLT stub. It needs no C library, so it links for any machine. */
void called(void), also_called(void), address_taken(void);

static void chosen(void) {}
static void *resolver(void) { return chosen; }
__attribute__((ifunc("resolver"))) void indirect(void);

void *volatile pointer;

void _start(void)
{
    called();
    also_called();
    address_taken();
    indirect();
#ifdef __PIC__
    pointer = address_taken; /* With a GOT slot of its own, it may get a stub in .plt.got. */
#endif
}
