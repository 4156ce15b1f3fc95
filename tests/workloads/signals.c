/* signals [alone]: says "ready", and then the number of each signal that it gets, until its input
 * ends. With "alone", it first makes a process group of its own. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void tell(int number)
{
    char line[] = {'0' + number / 10, '0' + number % 10, '\n'};
    if (write(STDOUT_FILENO, line, sizeof line) < 0)
        _exit(1);
}

int main(int argc, char **argv)
{
    struct sigaction action = {.sa_handler = tell, .sa_flags = SA_RESTART};
    if (argc > 1)
        setpgid(0, 0);
    for (int number = 1; number <= SIGRTMAX; number++)
        if (number != SIGTSTP && number != SIGCONT)
            sigaction(number, &action, NULL);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF)
        ;
    return 0;
}
