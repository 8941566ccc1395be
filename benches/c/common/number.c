#include "number.h"

#include <stdlib.h>

#include "check.h"

uint32_t number(const char *text)
{
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    if (end == text || *end || value > UINT32_MAX)
        FAIL("%s is not a number", text);
    return value;
}
