#include "pattern.h"

uint64_t scramble(uint64_t value)
{
    for (int round = 0; round < 2; round++) {
        value = (value + 1) * 0x9E3779B97F4A7C15u;
        value ^= value >> 29;
    }
    return value;
}

void fill_pattern(uint8_t *bytes, size_t length, uint32_t seed)
{
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = scramble(((uint64_t)seed << 32) + i);
        bytes[i] = byte == GUARD ? 0 : byte;
    }
}
