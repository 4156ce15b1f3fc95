/* Calls through x86 code that it generates: generated_frames SECONDS KIND... */
#include <string.h>
#include <sys/mman.h>

#include "burn.h"

#define FRAME __attribute__((noinline))
#define CODE(bytes) generate(bytes, sizeof bytes - 1)

BURNER(leaf)

/* Each passes its first argument on to the function that is its second. */
typedef void (*Caller)(long, void (*)(long));

static Caller generate(const char *code, size_t size)
{
    static char *next;
    if (!next)
        next = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    next += 64;
    return (Caller)memcpy(next, code, size);
}

static Caller framed, stub, frameless;

FRAME void via_framed(void)
{
    framed(200000, leaf);
}

FRAME void via_stub(void)
{
    stub(200000, leaf);
}

FRAME void via_frameless(void)
{
    frameless(200000, leaf);
}

FRAME void repeat(void (*work)(void), double seconds)
{
    for (double end = thread_seconds() + seconds; thread_seconds() < end;)
        work();
}

int main(int count, char **words)
{
    /* push %rbp; mov %rsp, %rbp; push $0; push $0; call *%rsi; leave; ret */
    framed = CODE("\x55\x48\x89\xe5\x6a\x00\x6a\x00\xff\xd6\xc9\xc3");
    /* sub $8, %rsp; call *%rsi; add $8, %rsp; ret */
    stub = CODE("\x48\x83\xec\x08\xff\xd6\x48\x83\xc4\x08\xc3");
    /* push $0, three times; call *%rsi; add $24, %rsp; ret */
    frameless = CODE("\x6a\x00\x6a\x00\x6a\x00\xff\xd6\x48\x83\xc4\x18\xc3");
    for (int word = 2; word < count; word++) {
        const char *kind = words[word];
        repeat(!strcmp(kind, "framed") ? via_framed : !strcmp(kind, "stub") ? via_stub : via_frameless,
               atof(words[1]));
    }
    return 0;
}
