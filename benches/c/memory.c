#include "memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "check.h"

/* This file is exact, where statm and status lag behind. */
double resident_bytes(void)
{
    char text[4096] = "";
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    CHECK(file);
    CHECK(fread(text, 1, sizeof text - 1, file) > 0);
    fclose(file);
    const char *field = strstr(text, "\nRss:");
    CHECK(field);
    return strtod(field + strlen("\nRss:"), NULL) * 1024;
}

void *allocate_resident(size_t length)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}
