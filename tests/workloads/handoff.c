/* handoff SECONDS PROGRAM...: burns for that long, and then runs the program, if there is one. */
#include <unistd.h>

#include "burn.h"

BURNER(before_exec)

int main(int argc, char **argv)
{
    for (double end = thread_seconds() + atof(argv[1]); thread_seconds() < end;)
        before_exec(2000);
    return argc > 2 ? execv(argv[2], argv + 2) : 0;
}
