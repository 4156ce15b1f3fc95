/* reexec COUNT OTHER: two static builds of this replace each other COUNT times. In the one with
   PADDED, code that never runs lies at the addresses from which the other calls execve. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef PADDED
__attribute__((used)) void never_called(void)
{
    __asm__(".skip 500000");
}
#endif

int main(int argc, char **argv)
{
    char left[16];
    if (argc != 3 || atoi(argv[1]) == 0)
        return argc != 3;
    snprintf(left, sizeof(left), "%d", atoi(argv[1]) - 1);
    execl(argv[2], argv[2], left, argv[0], NULL);
    return 1;
}
