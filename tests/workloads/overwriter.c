/* overwriter PATH ROUNDS SECONDS LIBRARY...: writes each library over PATH in turn, and runs it. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static int overwrite(const char *path, const char *with)
{
    static char content[1 << 20];
    int source = open(with, O_RDONLY), target = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755);
    ssize_t size = read(source, content, sizeof content);
    return write(target, content, size) != size || close(source) || close(target);
}

int main(int argc, char **argv)
{
    for (int round = atoi(argv[2]); round > 0; round--)
        for (int i = 4; i < argc; i++) {
            void *library = overwrite(argv[1], argv[i]) ? NULL : dlopen(argv[1], RTLD_NOW);
            if (!library)
                return 1;
            void (*run)(double) = dlsym(library, "run");
            run(atof(argv[3]));
            dlclose(library);
        }
    return 0;
}
