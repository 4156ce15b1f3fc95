/* MPI ranks with uneven work or with too many messages, or the same work after the advice.
 *
 *   exchange uneven|chatty|callback ill|cured SECONDS
 */
#include <mpi.h>
#include <string.h>

#include "burn.h"

BURNER(solve)
BURNER(combine)

__attribute__((noinline)) static void exchange_halo(int count)
{
    static double values[1000];
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void reduce_slowly(void *in, void *out, int *count, MPI_Datatype *type)
{
    burn_for(combine, 0.02);
}

int main(int argc, char **argv)
{
    int rank, is_ill = !strcmp(argv[2], "ill");
    double seconds = atof(argv[3]);
    MPI_Op operation;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Op_create(reduce_slowly, 1, &operation);
    for (int step = 0; step < 50; step++) {
        if (!strcmp(argv[1], "callback")) {
            MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, operation, MPI_COMM_WORLD);
        } else if (!strcmp(argv[1], "uneven")) {
            burn_for(solve, seconds / 50 * (!is_ill ? 1 : rank == 1 ? 1.6 : 0.4));
            exchange_halo(1);
        } else {
            burn_for(solve, seconds / 100);
            for (int message = 0; message < seconds * (is_ill ? 40000 : 40); message++)
                exchange_halo(is_ill ? 1 : 1000);
        }
    }
    return MPI_Finalize();
}
