/* Each case makes one mistake, checks what a NIC would give, and says what rxe-rs must explain. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "behaviour/pair.h"
#include "counters.h"

/* One line of rxe-rs must hold all the facts, which are separated by '|'. */
#define EXPLAINS(...) (printf("expect: " __VA_ARGS__), puts(""), fflush(stdout))

static inline void fails_with(const struct pair *pair, struct request request,
                              enum ibv_wc_status status)
{
    post(pair, request);
    EXPECT_COMPLETION(pair->requester.send_cq, status);
}

static inline struct settings impatient(void)
{
    struct settings settings = defaults;
    settings.timeout = 12;
    settings.retry_count = 1;
    return settings;
}
