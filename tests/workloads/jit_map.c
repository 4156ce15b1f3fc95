/* jit_map STEP...: runs code in anonymous memory, and lists it as the steps say.
 *   rN       runs the function in slot N
 *   cN       has that function call native code
 *   aN=NAME  appends a line for that slot to the perf map
 *   wN=NAME  replaces the map with that line
 *   jN=NAME  does the same in the JVM's spelling, with a line after it for code that never runs
 *   dN=NAME  appends a record for that slot to the jitdump, in the working directory
 *   mN=M     appends a record that the function of slot N has moved to slot M
 *   [ ... ]  has a child take these steps
 *   z        waits for the children
 *   o        waits until the parent has exited
 *   h, g     holds until another process says go; says go
 *   p        says "ready", and waits for a line
 *   uUID     becomes that user
 *   e        takes the other steps in a new program, whose slots have the same addresses
 * The file `maps` in the working directory gets the path of each perf map. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

#define MEMORY ((char *)0x2000000000)
#define CODE_BYTES 128
#define SECONDS 0.15

BURNER(native)

__attribute__((noinline)) void callee(void)
{
    burn_for(native, SECONDS);
}

__attribute__((noinline, aligned(CODE_BYTES))) void template(long count, void (*call)(void))
{
    unsigned long state = 1;
    if (call)
        call();
    while (count--)
        __asm__ volatile("" : "=r"(state) : "0"(state * state + 1));
}

static char *slot(char digit)
{
    return MEMORY + (digit - '0') * CODE_BYTES;
}

static void write_line(char kind, char *code, const char *name)
{
    static pid_t writer;
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    if (writer != getpid()) {
        writer = getpid();
        unlink(path);
        FILE *maps = fopen("maps", "a");
        fprintf(maps, "%s\n", path);
        fclose(maps);
    }
    FILE *map = fopen(path, kind == 'a' ? "a" : "w");
    const char *format = kind == 'j' ? "0x%016lx 0x%016lx %s\n" : "%lx %lx %s\n";
    fprintf(map, format, (long)code, (long)CODE_BYTES, name);
    if (kind == 'j')
        fprintf(map, format, (long)MEMORY + 2048, (long)CODE_BYTES, "idle");
    fclose(map);
}

static void write_record(uint32_t kind, uint64_t *fields, size_t size, const char *name)
{
    static pid_t writer;
    static FILE *dump;
    if (writer != getpid()) {
        char path[64];
        snprintf(path, sizeof path, "jit-%d.dump", writer = getpid());
        dump = fopen(path, "w+");
        fwrite((uint32_t[10]){0x4A695444, 1, 40, 0, 0, writer}, 40, 1, dump);
        mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    size_t rest = name ? strlen(name) + 1 + CODE_BYTES : 0;
    fwrite((uint32_t[]){kind, 24 + size + rest}, 8, 1, dump);
    fwrite((uint64_t[]){now.tv_sec * 1000000000ULL + now.tv_nsec}, 8, 1, dump);
    fwrite((uint32_t[]){writer, writer}, 8, 1, dump);
    fwrite(fields, size, 1, dump);
    if (name) {
        fwrite(name, strlen(name) + 1, 1, dump);
        fwrite(MEMORY, CODE_BYTES, 1, dump);
    }
    fflush(dump);
}

int main(int argc, char **argv)
{
    int access = PROT_READ | PROT_WRITE | PROT_EXEC, go[2], parent[2] = {-1, -1};
    uint64_t indexes[10], functions = 0;
    char line[16];
    if (pipe(go) || mmap(MEMORY, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MEMORY)
        return 1;
    for (char digit = '0'; digit <= '9'; digit++)
        memcpy(slot(digit), template, CODE_BYTES);
    __builtin___clear_cache(MEMORY, MEMORY + 4096);
    for (char **step = argv + 1; *step; step++) {
        char kind = (*step)[0], digit = (*step)[1], *name = *step + 3;
        uint64_t code = (uint64_t)slot(digit);
        void (*function)(long, void (*)(void)) = (void *)code;
        if (kind == 'r') {
            for (double end = thread_seconds() + SECONDS; thread_seconds() < end;)
                function(200000, NULL);
        } else if (kind == 'c') {
            function(0, callee);
        } else if (kind == 'd') {
            indexes[digit - '0'] = ++functions;
            write_record(0, (uint64_t[]){code, code, CODE_BYTES, functions}, 32, name);
        } else if (kind == 'm') {
            uint64_t to = (uint64_t)slot(*name), index = indexes[digit - '0'];
            indexes[*name - '0'] = index;
            write_record(1, (uint64_t[]){to, code, to, CODE_BYTES, index}, 40, NULL);
        } else if (kind == '[') {
            int alive[2];
            if (pipe(alive))
                return 1;
            if (fork()) {
                for (int depth = 1; depth; depth += (**step == '[') - (**step == ']'))
                    step++;
            } else {
                close(alive[1]);
                parent[0] = alive[0];
            }
        } else if (kind == ']') {
            return 0;
        } else if (kind == 'z') {
            while (wait(NULL) > 0)
                ;
        } else if (kind == 'o' || kind == 'h') {
            if (read(kind == 'o' ? parent[0] : go[0], line, 1) < 0)
                return 1;
        } else if (kind == 'g') {
            if (write(go[1], "", 1) < 0)
                return 1;
        } else if (kind == 'p') {
            puts("ready");
            fflush(stdout);
            if (!fgets(line, sizeof line, stdin))
                return 1;
        } else if (kind == 'u') {
            if (setuid(atoi(*step + 1)))
                return 1;
        } else if (kind == 'e') {
            *step = argv[0];
            return execv(argv[0], step);
        } else {
            write_line(kind, (char *)code, name);
        }
    }
    return 0;
}
