/* An MPI program whose large message arrives before its receive is posted. */
#include <mpi.h>
#include <stdio.h>

#include "check.h"

#define LENGTH 250000

static int message[LENGTH];

int main(void)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        for (int i = 0; i < LENGTH; i++)
            message[i] = i;
        MPI_Send(message, LENGTH, MPI_INT, 1, 0, MPI_COMM_WORLD);
    } else if (rank == 1) {
        MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(message, LENGTH, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < LENGTH; i++)
            CHECK_EQ(message[i], i);
    }
    printf("rank %d is right\n", rank);
    return MPI_Finalize();
}
