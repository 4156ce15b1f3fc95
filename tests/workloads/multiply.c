/* Multiplies matrices with whichever BLAS it finds, between stretches of its own work.
 *
 *   multiply PRODUCTS SECONDS
 */
#include "burn.h"

BURNER(assemble)

void dgemm_(char *, char *, int *, int *, int *, double *, double *, int *, double *, int *,
            double *, double *, int *);

int main(int argc, char **argv)
{
    int size = 600;
    double one = 1, *a = calloc(size * size, sizeof *a), *c = calloc(size * size, sizeof *c);
    for (int index = 0; index < size * size; index++)
        a[index] = 1.0 / (index + 1);
    for (int product = 0; product < atoi(argv[1]); product++)
        dgemm_("N", "N", &size, &size, &size, &one, a, &size, a, &size, &one, c, &size);
    burn_for(assemble, atof(argv[2]));
    return 0;
}
