/* What this process holds. */
#pragma once

long resident_kib(void);
int open_descriptors(void);
