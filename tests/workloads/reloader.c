/* reloader LIBRARY PROCESSES: loads a library. At the first line it runs it, itself or in
 * children that then stay; at the second it loads it again, and runs nothing. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void wait_for_line(void)
{
    char line[16];
    puts("ready");
    fflush(stdout);
    if (!fgets(line, sizeof line, stdin))
        exit(0);
}

int main(int argc, char **argv)
{
    int processes = atoi(argv[2]);
    void *library = dlopen(argv[1], RTLD_NOW);
    void (*run)(double) = dlsym(library, "run");
    wait_for_line();
    for (int i = 1; i < processes; i++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            dlclose(library); /* So that each has a mapping of its own. */
            run = dlsym(dlopen(argv[1], RTLD_NOW), "run");
            run(0.3 / processes);
            raise(SIGSTOP);
        }
        waitpid(-1, NULL, WUNTRACED);
    }
    if (processes == 1)
        run(0.3);
    dlclose(library);
    wait_for_line();
    dlopen(argv[1], RTLD_NOW);
    wait_for_line();
    return 0;
}
