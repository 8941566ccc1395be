/* A work request as both processes know it, and each one's part in a batch of them. */
#pragma once

#include "arena.h"

#define MAX_BATCH 64
#define MAX_INLINE 512

enum layout { CONTIGUOUS, SCATTERED, INLINE, LAYOUTS };

struct operation {
    const char *name;
    enum ibv_wr_opcode opcode;
    enum ibv_wc_opcode completes_as;
    enum { SEND, WRITE, READ, ATOMIC } kind;
    bool immediate;
};

struct transfer {
    const struct operation *operation;
    enum layout layout;
    uint32_t length;
    uint32_t seed; /* Gives the data, the immediate, the atomic operands and the wr_id. */
};

struct remote_buffer {
    uint64_t address, rkey;
};

struct side {
    struct endpoint endpoint;
    struct arena arena;
    int peer;
};

struct atomic_values {
    uint64_t before, compare_add, swap, after;
};

struct atomic_values atomic_values(const struct transfer *transfer);

/* Puts `headroom` bytes of `header`, then the transfer's data, into a buffer. */
void place_data(uint8_t *image, const struct buffer *buffer, const struct transfer *transfer,
                const void *header, size_t headroom);
void describe_transfer(const struct transfer *transfer, int index, int count);

void request_batch(struct side *side, const struct transfer *batch, int count);
void respond_to_batch(struct side *side, const struct transfer *batch, int count);
