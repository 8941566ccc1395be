/* The stream socket over which two processes swap addresses and keep in step. */
#pragma once

#include <stddef.h>

int accept_peer(int port);
int connect_to_peer(const char *ipv4_address, int port);

/* Sends `ours` and waits for as many bytes from the peer. */
void swap_with_peer(int peer, const void *ours, void *theirs, size_t length);

/* Returns once the peer has called it too. */
void meet_peer(int peer);
