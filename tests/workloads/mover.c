/* mover HOW [FILE FILE]: runs code that is not where the kernel's records say, once for each line.
 *
 *   copy, huge  its own function, after replacing its page with an anonymous copy, or one in a file
 *               that is named as libhugetlbfs names them
 *   moved-copy  the same, with the copy put in place by mremap
 *   other       another function, copied over that page
 *   over        the first library's text; then the second's, moved over it by mremap
 *   away        the first library's text, moved by mremap to where no code has been
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "burn.h"

#define PAGE_ALIGNED __attribute__((noipa, section("island"), aligned(1 << 16)))
#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)

typedef void Burner(long);

PAGE_ALIGNED void moved(long count)
{
    while (count--)
        __asm__ volatile("");
}

PAGE_ALIGNED void other(long count)
{
    while (count--)
        __asm__ volatile("nop; nop; nop");
}

PAGE_ALIGNED void fence(void) {}

static void step(Burner *burner)
{
    char line[16];
    puts("ready");
    fflush(stdout);
    if (!fgets(line, sizeof line, stdin))
        exit(0);
    burn_for(burner, 0.3);
}

static char *page_of(void *address)
{
    return (char *)((long)address & -(long)getpagesize());
}

static Burner *load(const char *path, const char *name)
{
    return dlsym(dlopen(path, RTLD_NOW), name);
}

int main(int argc, char **argv)
{
    long size = getpagesize();
    int flags = MAP_PRIVATE | MAP_ANONYMOUS, file = -1;
    char *spare = mmap(0, size, RW, flags, -1, 0);
    Burner *burner = moved;
    memcpy(spare, strcmp(argv[1], "other") ? moved : other, size);
    if (!strcmp(argv[1], "over")) {
        Burner *second = load(argv[3], "in_second");
        step(burner = load(argv[2], "in_first"));
        mremap(page_of(second), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, page_of(burner));
    } else if (!strcmp(argv[1], "away")) {
        char *first = (char *)load(argv[2], "in_first");
        mremap(page_of(first), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, spare);
        burner = (Burner *)(spare + (first - page_of(first)));
    } else if (!strcmp(argv[1], "moved-copy")) {
        mprotect(spare, size, RX);
        mremap(spare, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, moved);
    } else {
        if (!strcmp(argv[1], "huge")) {
            file = open("libhugetlbfs.tmp.abcdef", O_RDWR | O_CREAT, 0600);
            flags = MAP_PRIVATE;
            if (unlink("libhugetlbfs.tmp.abcdef") || ftruncate(file, size))
                return 1;
        }
        mmap(moved, size, RW, flags | MAP_FIXED, file, 0);
        memcpy(moved, spare, size);
        mprotect(moved, size, RX);
    }
    __builtin___clear_cache((char *)burner, (char *)burner + 64);
    for (;;)
        step(burner);
}
