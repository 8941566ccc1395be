/* Which transfers run. Both processes derive the same batches from the same options. */
#pragma once

#include "transfer.h"

struct plan {
    struct side *side;
    void (*run_batch)(struct side *side, const struct transfer *batch, int count);
    uint32_t large_length;
    int bursts;
    uint32_t transfers; /* How many have been planned so far. */
};

size_t arena_capacity(const struct plan *plan);
void run_plan(struct plan *plan);
