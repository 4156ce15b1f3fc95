/* Calls whose lines the tests of `annotate` find by their comments. */
double pow(double, double);

static inline __attribute__((always_inline)) double cube(double side)
{
    return pow(side, 3); /* IN_CUBE */
}

double walk(int depth)
{
    if (depth < 2)
        return pow(depth, 0.3); /* LEAF */
    return walk(depth - 1) + walk(depth - 2); /* TWICE */
}

double drive(int depth)
{
    double sum = walk(depth); /* WALK */
    return cube(sum); /* CUBE */
}
