/* Test data in which a misplaced, repeated or missing byte shows. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Fills memory that nothing should write. No pattern contains it. */
#define GUARD 0xEE

uint64_t scramble(uint64_t value);

/* Each seed gives different bytes. */
void fill_pattern(uint8_t *bytes, size_t length, uint32_t seed);
