/* Numbers on a command line. */
#pragma once

#include <stdint.h>

/* Anything else ends the program. */
uint32_t number(const char *text);
