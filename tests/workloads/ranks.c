/* An MPI program in which the rank given as its argument solves for four times as long. */
#include <mpi.h>

#include "burn.h"

BURNER(assemble)
BURNER(solve)
BURNER(checkpoint)

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int is_slow = rank == atoi(argv[1]);
    burn_for(assemble, 0.2);
    burn_for(solve, is_slow ? 0.8 : 0.2);
    if (rank == 0)
        burn_for(checkpoint, 0.1);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
