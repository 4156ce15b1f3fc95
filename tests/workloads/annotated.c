/* Code whose lines the tests of `annotate` refer to. Keep each where it is. */
int puts(const char *);

static inline __attribute__((always_inline)) int square(int side)
{
	return side * side;
}

int helper(int number)
{
    return number - 1;
}

int work(int count)
{
    int sum = 0;
    while (count--)
        sum += square(count);
    /* One. */
    /* Two. */
    /* Three. */
    puts("done");
    return helper(sum);
}
