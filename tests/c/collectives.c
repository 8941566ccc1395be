/* An MPI program whose all-reduce and all-to-all check every element. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#include "check.h"

#define MOST_RANKS 8
#define BLOCK 50000

static int sent[MOST_RANKS * BLOCK], received[MOST_RANKS * BLOCK];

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
    CHECK(ranks <= MOST_RANKS);
    for (int i = 0; i < ranks * BLOCK; i++)
        sent[i] = element(rank, i);

    MPI_Allreduce(sent, received, ranks * BLOCK, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < ranks * BLOCK; i++)
        CHECK_EQ(received[i], ranks * (element(0, i) + element(ranks - 1, i)) / 2);

    MPI_Alltoall(sent, BLOCK, MPI_INT, received, BLOCK, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < ranks * BLOCK; i++)
        CHECK_EQ(received[i], element(i / BLOCK, rank * BLOCK + i % BLOCK));

    char host[64] = "";
    gethostname(host, sizeof host - 1);
    printf("rank %d is right on %s\n", rank, host);
    return MPI_Finalize();
}
