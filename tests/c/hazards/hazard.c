#include "hazard.h"

void run_hazard(void (*attempt)(struct pair *, bool), bool is_careful)
{
    struct pair pair = connect_pair(defaults);
    for (int round = 0; round < ROUNDS; round++) {
        fill_pattern(pair.source->addr, MESSAGE_BYTES, round + 1);
        memset(pair.target->addr, 0, MESSAGE_BYTES);
        attempt(&pair, is_careful);
    }
    close_pair(&pair);
}
