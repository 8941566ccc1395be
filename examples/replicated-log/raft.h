/* The Raft consensus algorithm, with its log in memory. So a server that dies must stay dead. */
#pragma once

#include "links.h"

#define MOST_SERVERS 9

/* The caller keeps `peers` connected, all but that at `own_place`. */
void raft_start(uint32_t own_place, uint32_t server_count, const link_id *peers);
void raft_handle(link_id from, const struct message *message);

/* Call it every few milliseconds. */
void raft_tick(void);
