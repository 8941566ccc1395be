/* Memory that a neighbour can map, and ways to see whether it has. */
#pragma once

#include "behaviour/neighbour.h"

/* Each file has this in its name, as /proc shows it. */
#define FILE_NAME "shared-region"

enum kind { MEMFD, POSIX, SYSTEM_V, TWO_FILES };

/* Both return REGION_BYTES that hold GUARD. A file stays open, except for POSIX shared memory. */
uint8_t *share(enum kind kind);
uint8_t *share_file(int file, int flags);
int new_file(void);

/* Counts this process's mappings of such memory that have these rights, such as "rw-s". */
int count_views(const char *rights);

/* One side registers the memory, and the other then makes it the pair's target. */
struct ibv_mr *offer(const struct endpoint *endpoint, void *memory, int access, int line);
void take_offer(struct pair *pair, int line);

void complete(const struct pair *pair, struct request request);
/* Makes short requests, twice as many as it takes for shared memory to be mapped. */
void use_steadily(const struct pair *pair, enum ibv_wr_opcode opcode);
/* Writes to the region until this process has a view of it. */
void map_target(const struct pair *pair);
/* From here on a request that would be copied by a system call goes as packets instead. */
void fail_system_calls(void);
