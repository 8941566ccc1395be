/* The command line's settings, and the three roles. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define WARM_UP_SECONDS 0.25

struct load {
    uint32_t message, depth, seconds;
    uint32_t writers; /* Sending processes, or threads. */
    uint32_t idle_qps;
    uint32_t port;
    bool shares_cpu; /* A writer then yields when it has nothing to do. */
};

void run_receiver(const struct load *load);
void run_sender(const struct load *load, const char *receiver_address);
void run_threads(const struct load *load);
