#include "hazard.h"

#include "behaviour/neighbour.h"

static void repeat(hazard *attempt, struct pair *pair, bool is_careful)
{
    for (int round = 0; round < ROUNDS; round++) {
        describe_step("round %d", round);
        fill_pattern(pair->source->addr, MESSAGE_BYTES, round + 1);
        memset(pair->target->addr, 0, MESSAGE_BYTES);
        attempt(pair, is_careful);
    }
}

void in_one_process(hazard *attempt, bool is_careful)
{
    struct pair pair = connect_pair(defaults);
    /* After this the device maps nothing more, which could take a place that a hazard has freed. */
    check_send_arrives(&pair);
    repeat(attempt, &pair, is_careful);
    close_pair(&pair);
}

void with_a_neighbour(hazard *attempt, bool is_careful)
{
    struct pair pair = start_neighbour(defaults, FULL_ACCESS, NULL).pair;
    repeat(attempt, &pair, is_careful);
    CHECK_EQ(ibv_dereg_mr(pair.source), 0);
    close_endpoint(&pair.requester);
}
