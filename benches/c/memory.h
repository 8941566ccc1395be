/* The process's resident memory, from which the device's share is found by difference. */
#pragma once

#include <stddef.h>

double resident_bytes(void);

/* Already resident, so that using it later does not count against the device. */
void *allocate_resident(size_t length);
