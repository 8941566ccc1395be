/* Messages over RC connections that the RDMA CM makes. A message may be lost with its connection. */
#pragma once

#include "message.h"

/* 0 is no link, and no number is used twice. */
typedef uint64_t link_id;
typedef void message_handler(link_id from, const struct message *message);

int64_t milliseconds(void);

void links_start(void);
void links_listen(void);

/* Connects to the host, unless `*link` is a connection or an attempt that still stands. */
void link_keep(link_id *link, const char *host);

/* Returns whether the message is on its way. */
int link_send(link_id link, const struct message *message);

/* Waits for at most that long, and hands over what has arrived. */
void links_serve(int timeout_milliseconds, message_handler *handle);
