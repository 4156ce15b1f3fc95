/* unloader LIBRARY: has a long list of mappings. For each line of its input it does one step: it runs
 * the library, then unloads it, and after that only spins. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>

#include "burn.h"

BURNER(after)

int main(int argc, char **argv)
{
    char line[16];
    void *library = dlopen(argv[1], RTLD_NOW);
    for (int i = 0; i < 30000; i++) /* Neighbours with other rights are not merged. */
        mmap(0, 4096, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int step = 0; puts("ready"), fflush(stdout), fgets(line, sizeof line, stdin); step++) {
        if (step == 0)
            ((void (*)(double))dlsym(library, "run"))(0.1);
        if (step == 1)
            dlclose(library);
        burn_for(after, 0.05);
    }
    return 0;
}
