/* jit REGIONS early|late|never: runs copies of a function in anonymous memory. It writes their perf
 * map before they run, as it exits, or not at all. It runs them once for each line. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "burn.h"

BURNER(template)

#define CODE_BYTES 64

static void write_map(char *memory, int regions, long page)
{
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    for (int i = 0; i < regions; i++)
        fprintf(map, "%lx %x jitted %d\n", (long)(memory + 2 * i * page), CODE_BYTES, i);
    fclose(map);
}

int main(int argc, char **argv)
{
    int regions = atoi(argv[1]);
    long page = getpagesize();
    char line[16];
    char *memory = mmap(0, 2 * regions * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < regions; i++) { /* Every other page, so that no two regions merge. */
        char *code = memory + 2 * i * page;
        memcpy(code, template, CODE_BYTES);
        mprotect(code, page, PROT_READ | PROT_EXEC);
        __builtin___clear_cache(code, code + CODE_BYTES);
    }
    if (!strcmp(argv[2], "early"))
        write_map(memory, regions, page);
    while (puts("ready"), fflush(stdout), fgets(line, sizeof line, stdin))
        for (int i = 0; i < regions; i++)
            burn_for((void (*)(long))(memory + 2 * i * page), 0.3 / regions);
    if (!strcmp(argv[2], "late"))
        write_map(memory, regions, page);
    return 0;
}
