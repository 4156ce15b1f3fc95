/* Takes 20,000 page faults in touch(), so that much of its time is the kernel's. */
#include <sys/mman.h>
#include <unistd.h>

__attribute__((noinline)) void touch(volatile char *page)
{
    *page = 1;
}

int main(void)
{
    for (int i = 0; i < 20000; i++) {
        char *page = mmap(0, getpagesize(), PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        touch(page);
        munmap(page, getpagesize());
    }
    return 0;
}
