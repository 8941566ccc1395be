/* Programs that pass by default, and fail under --strict or --adversarial, as they may on a NIC. */
#pragma once

#include "behaviour/pair.h"

/* Each choice of the adversary is a chance, so a hazard is tried this often. */
#define ROUNDS 8

/* Defines the case `name`, which makes the mistake, and `name_corrected`, which does not. */
#define HAZARD(name) \
    static void try_##name(struct pair *pair, bool is_careful); \
    CASE(name) { run_hazard(try_##name, false); } \
    CASE(name##_corrected) { run_hazard(try_##name, true); } \
    static void try_##name(struct pair *pair, bool is_careful)

void run_hazard(void (*attempt)(struct pair *, bool), bool is_careful);

static inline uint64_t *words_of(const struct ibv_mr *mr)
{
    return mr->addr;
}

static inline void await_send(const struct pair *pair)
{
    EXPECT_COMPLETION(pair->requester.send_cq, IBV_WC_SUCCESS);
}

static inline void await_receive(const struct pair *pair)
{
    EXPECT_COMPLETION(pair->responder.recv_cq, IBV_WC_SUCCESS);
}
