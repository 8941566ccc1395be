/* The port's counters, as this process sees them in sysfs. */
#pragma once

long read_counter(const char *name);
