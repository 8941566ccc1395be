/* Registered memory beside an image of what it should hold, guard bytes included. */
#pragma once

#include "endpoint.h"

#define MAX_SGES 32

struct arena {
    uint8_t *memory, *expected;
    size_t capacity, used;
    struct ibv_mr *mr;
    uint64_t iova; /* What work requests call the first byte. */
};

/* One message's place in an arena: pieces with guard bytes between them. */
struct buffer {
    int count;
    struct {
        size_t offset, length;
    } pieces[MAX_SGES];
};

/* An `iova` of 0 registers the memory under its own address. */
struct arena open_arena(struct ibv_pd *pd, size_t capacity, uint64_t iova);
void close_arena(struct arena *arena);

/* Gives up all buffers. */
void clear_arena(struct arena *arena);

/* Pieces are uneven and unaligned, and none is empty. */
struct buffer take_buffer(struct arena *arena, size_t length, int pieces);

/* An aligned 8 bytes, for atomics. */
struct buffer take_word(struct arena *arena);

/* Spreads bytes over the buffer's pieces in `image`: the arena's memory or its expected image. */
void scatter(uint8_t *image, const struct buffer *buffer, const void *bytes, size_t length);
void gather(void *bytes, size_t length, const uint8_t *image, const struct buffer *buffer);
void list_sges(struct ibv_sge *sges, const struct buffer *buffer, uint64_t base, uint32_t lkey);

/* Makes no verbs call, so the device has to place the data by itself. */
void wait_for_expected_image(const struct arena *arena);
void check_expected_image(const struct arena *arena);
