/* Counts the primes among some numbers. It is too slow: docs/tutorial.md finds out why. */
#include <stdio.h>

#define COUNT 4000

static unsigned numbers[COUNT];

__attribute__((noinline)) static void invent(void)
{
    unsigned state = 1;
    for (int i = 0; i < COUNT; i++) {
        for (int round = 0; round < 50000; round++)
            state = state * 1664525 + 1013904223;
        numbers[i] = state >> 10;
    }
}

__attribute__((noinline)) static int is_prime(unsigned n)
{
    for (unsigned d = 2; d < n; d++)
        if (n % d == 0)
            return 0;
    return n > 1;
}

int main(void)
{
    invent();
    int primes = 0;
    for (int i = 0; i < COUNT; i++)
        primes += is_prime(numbers[i]);
    printf("%d of %d numbers are prime.\n", primes, COUNT);
    return 0;
}
