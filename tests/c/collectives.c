/* An MPI program whose all-reduce and all-to-all check every element. */
#include <mpi.h>
#include <stdio.h>

#include "check.h"

#define RANKS 4
#define BLOCK 50000

static int sent[RANKS * BLOCK], received[RANKS * BLOCK];

static int element(int rank, int index)
{
    return rank * 1000003 + index;
}

int main(void)
{
    int rank, ranks;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK_EQ(ranks, RANKS);
    for (int i = 0; i < RANKS * BLOCK; i++)
        sent[i] = element(rank, i);

    MPI_Allreduce(sent, received, RANKS * BLOCK, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < RANKS * BLOCK; i++)
        CHECK_EQ(received[i], element(0, i) + element(1, i) + element(2, i) + element(3, i));

    MPI_Alltoall(sent, BLOCK, MPI_INT, received, BLOCK, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < RANKS * BLOCK; i++)
        CHECK_EQ(received[i], element(i / BLOCK, rank * BLOCK + i % BLOCK));

    printf("rank %d is right\n", rank);
    return MPI_Finalize();
}
