#include "transfer.h"

#include <stdlib.h>
#include <string.h>

#include "pattern.h"

struct atomic_values atomic_values(const struct transfer *transfer)
{
    uint64_t before = scramble(transfer->seed), operand = scramble(before);
    if (transfer->operation->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        return (struct atomic_values){ before, operand, ~operand, before + operand };
    if (transfer->layout == CONTIGUOUS)
        return (struct atomic_values){ before, before, operand, operand };
    /* Atomics have one layout, so the others serve for a comparison that fails. */
    return (struct atomic_values){ before, before ^ (1ull << 63), operand, before };
}

void place_data(uint8_t *image, const struct buffer *buffer, const struct transfer *transfer,
                const void *header, size_t headroom)
{
    uint8_t *bytes = malloc(headroom + transfer->length + 1);
    CHECK(bytes);
    if (header)
        memcpy(bytes, header, headroom);
    fill_pattern(bytes + headroom, transfer->length, transfer->seed);
    scatter(image, buffer, bytes, headroom + transfer->length);
    free(bytes);
}

void describe_transfer(const struct transfer *transfer, int index, int count)
{
    static const char *const layouts[] = { "contiguous", "scattered", "inline" };
    describe_step("%s of %u bytes, %s, number %d in a batch of %d", transfer->operation->name,
                  transfer->length, layouts[transfer->layout], index + 1, count);
}
