/* jit_map STEP...: runs code in anonymous memory, and writes its perf map as the steps say.
 *   rN       runs the function in slot N
 *   aN=NAME  appends a line for that slot
 *   wN=NAME  replaces the map with that line
 *   jN=NAME  does the same in the JVM's spelling, with a line after it for code that never runs
 * It prints the map's path. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "burn.h"

BURNER(template)

#define CODE_BYTES 64

int main(int argc, char **argv)
{
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    unlink(path);
    puts(path);
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *memory = mmap(0, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int slot = 0; slot < 10; slot++)
        memcpy(memory + slot * CODE_BYTES, template, CODE_BYTES);
    __builtin___clear_cache(memory, memory + 4096);
    for (char **step = argv + 1; *step; step++) {
        char kind = (*step)[0], *code = memory + ((*step)[1] - '0') * CODE_BYTES;
        if (kind == 'r') {
            burn_for((void (*)(long))code, 0.15);
            continue;
        }
        FILE *map = fopen(path, kind == 'a' ? "a" : "w");
        const char *format = kind == 'j' ? "0x%016lx 0x%016lx %s\n" : "%lx %lx %s\n";
        fprintf(map, format, (long)code, (long)CODE_BYTES, *step + 3);
        if (kind == 'j')
            fprintf(map, format, (long)memory + 2048, (long)CODE_BYTES, "idle");
        fclose(map);
    }
    return 0;
}
