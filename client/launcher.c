/* Starts one of opctl's Python programs, whatever the environment says about other Pythons.
 *
 * pip's own scripts obey PYTHONHOME and PYTHONPATH, which `module load` sets, and a shell script
 * would change the environment and the signal mask that a measured command must inherit.
 * setup.py compiles this once for each program, and defines PROGRAM, MODULE and INTERPRETER_FILE.
 * opcore/launching.py has the other half.
 */

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#define HIDDEN "OPCTL_HIDDEN_"

static _Noreturn void fail(const char *action, const char *path)
{
    fprintf(stderr, PROGRAM ": cannot %s %s: %s\n  hint: install opctl again\n", action, path,
            strerror(errno));
    exit(1);
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_among(const char *word, const char *const *words)
{
    while (*words && strcmp(word, *words) != 0)
        words++;
    return *words != NULL;
}

static char *joined(const char *first, const char *second)
{
    char *text;
    if (asprintf(&text, "%s%s", first, second) < 0)
        fail("find memory for", first);
    return text;
}

/* The installer has written the interpreter's path into the #! line of a file beside this one. */
static char *find_interpreter(void)
{
    const char *self = (const char *)getauxval(AT_EXECFN);
    char *folder = realpath(self, NULL), *line = NULL;
    if (!folder)
        fail("find", self);
    strrchr(folder, '/')[1] = '\0';

    char *path = joined(folder, INTERPRETER_FILE);
    FILE *file = fopen(path, "re");
    size_t size = 0;
    if (!file || getline(&line, &size, file) < 3)
        fail("read", path);
    fclose(file);
    line[strcspn(line, "\n")] = '\0';
    /* Some installers write a shell's line for a virtual environment whose path is too long. */
    return strcmp(line, "#!/bin/sh") == 0 ? joined(folder, "python") : line + 2;
}

/* Whether it runs a user's command, for which the environment is meant. */
static bool is_wrapper(char **arguments)
{
    if (strcmp(PROGRAM, "opctl") != 0)
        return is_among(PROGRAM, (const char *[]){"operf", "ocount", NULL});
    while (*arguments && starts_with(*arguments, "--session-dir"))
        arguments += strchr(*arguments, '=') || !arguments[1] ? 1 : 2;
    return *arguments && is_among(*arguments, (const char *[]){"record", "stat", "pause", NULL});
}

/* Some sites build a Python that finds its own library only through LD_LIBRARY_PATH. */
static bool needs_library_path(char *interpreter)
{
    int status = 0;
    sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0) {
        int null = open("/dev/null", O_WRONLY);
        dup2(null, STDOUT_FILENO);
        dup2(null, STDERR_FILENO);
        execve(interpreter, (char *[]){interpreter, "-V", NULL}, (char *[]){NULL});
        _exit(1);
    }
    if (child > 0)
        waitpid(child, &status, 0);
    signal(SIGCHLD, inherited);
    return status != 0;
}

static bool is_in_the_way(const char *entry, bool wraps, char *interpreter)
{
    if (starts_with(entry, HIDDEN)) /* So that taking the prefix off gives it back. */
        return true;
    if (starts_with(entry, "LD_PRELOAD="))
        return wraps;
    if (starts_with(entry, "LD_LIBRARY_PATH="))
        return wraps && !needs_library_path(interpreter);
    if (starts_with(entry, "PYTHONUSERBASE=")) /* It may be where opctl is installed. */
        return false;
    if (starts_with(entry, "PYTHONIOENCODING=") || starts_with(entry, "PYTHONUNBUFFERED=") ||
        starts_with(entry, "PYTHONUTF8=") || starts_with(entry, "PYTHONPROFILEIMPORTTIME="))
        return wraps;
    return starts_with(entry, "PYTHON");
}

static int is_ignored(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

int main(int count, char **arguments)
{
    if (count < 1)
        return 1;
    char *interpreter = find_interpreter();
    bool wraps = is_wrapper(arguments + 1);

    for (char **entry = environ; *entry; entry++)
        if (is_in_the_way(*entry, wraps, interpreter))
            *entry = joined(HIDDEN, *entry);

    /* Python ignores these two for itself, and so forgets what it inherited. */
    char ignored[48];
    snprintf(ignored, sizeof(ignored), "opctl_ignored=%d,%d", SIGPIPE * is_ignored(SIGPIPE),
             SIGXFSZ * is_ignored(SIGXFSZ));

    char *code = "import opcore.launching as l; l.run('" PROGRAM "', '" MODULE "')";
    char *start[] = {interpreter, "-P", "-X", ignored, "-c", code};
    char **command = calloc(count + 7, sizeof(char *));
    if (!command)
        fail("find memory for", interpreter);
    memcpy(command, start, sizeof(start));
    memcpy(command + 6, arguments, count * sizeof(char *));
    execv(interpreter, command);
    fail("run", interpreter);
}
