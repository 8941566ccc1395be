/* A registration cache that has missed a change of the mappings. */
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "hazard.h"

#define MAP_FRESH(at) mmap(at, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)

static struct ibv_mr *register_in(struct ibv_pd *pd, void *buffer)
{
    struct ibv_mr *mr = ibv_reg_mr(pd, buffer, REGION_BYTES, FULL_ACCESS);
    CHECK(mr);
    return mr;
}

/* The buffer is new, and lies where the old one did. */
static void write_into(const struct pair *pair, struct ibv_mr *mr, uint64_t *buffer, bool is_careful)
{
    CHECK(buffer == mr->addr);
    if (is_careful) {
        CHECK_EQ(ibv_dereg_mr(mr), 0);
        mr = register_in(pair->responder.pd, buffer);
    }
    struct request write = request_for(pair, IBV_WR_RDMA_WRITE, 8);
    aim(&write, (uintptr_t)buffer, mr->rkey);
    post(pair, write);
    await_send(pair);
    if (*buffer != words_of(pair->source)[0])
        FAIL("the new mapping is %s", *buffer ? "damaged" : "untouched");
    CHECK_EQ(ibv_dereg_mr(mr), 0);
}

HAZARD(stale_target_is_unmapped_and_mapped_again)
{
    struct ibv_mr *mr = register_in(pair->responder.pd, MAP_FRESH(NULL));
    CHECK_EQ(munmap(mr->addr, REGION_BYTES), 0);
    void *buffer = MAP_FRESH(mr->addr);
    /* Another registration of the new mapping must not make the old one good. */
    CHECK_EQ(ibv_dereg_mr(register_in(pair->responder.pd, buffer)), 0);
    write_into(pair, mr, buffer, is_careful);
}

HAZARD(stale_target_is_freed_and_allocated_again)
{
    CHECK(mallopt(M_MMAP_THRESHOLD, REGION_BYTES));
    /* A block that is larger than any gap between the mappings comes back in the same place. */
    size_t length = 256 * REGION_BYTES;
    void *first = malloc(length);
    struct ibv_mr *mr = register_in(pair->responder.pd, first);
    free(first);
    uint64_t *second = malloc(length);
    CHECK(second);
    memset(second, 0, REGION_BYTES);
    write_into(pair, mr, second, is_careful);
    free(second);
}

HAZARD(stale_source_is_moved_and_its_place_is_taken)
{
    struct ibv_mr *mr = register_in(pair->requester.pd, MAP_FRESH(NULL));
    void *elsewhere = MAP_FRESH(NULL);
    CHECK(mremap(mr->addr, REGION_BYTES, REGION_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
    uint64_t *buffer = MAP_FRESH(mr->addr);
    CHECK(buffer == mr->addr);
    *buffer = 42;
    if (is_careful)
        CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, buffer, REGION_BYTES, 0), 0);
    struct request write = request_for(pair, IBV_WR_RDMA_WRITE, 8);
    write.sge = (struct ibv_sge){ (uintptr_t)buffer, 8, mr->lkey };
    post(pair, write);
    await_send(pair);
    CHECK_EQ(words_of(pair->target)[0], 42);
    CHECK_EQ(ibv_dereg_mr(mr), 0);
}
