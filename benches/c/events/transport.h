/* Connections that carry one request or reply at a time, over TCP or RDMA. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#define MESSAGE_BYTES 100

struct connection {
    struct rdma_cm_id *id;
    struct ibv_mr *mr;
    int fd; /* It is readable when a message may have come. */
    unsigned sends;
    char incoming[MESSAGE_BYTES], outgoing[MESSAGE_BYTES];
};

/* Any failure ends the program. */
struct transport {
    const char *name;
    void (*listen)(struct sockaddr_in address);
    void (*accept)(struct connection *connection);
    void (*connect)(struct connection *connection, struct sockaddr_in address);
    void (*send)(struct connection *connection);
    /* Returns whether a message had come. */
    bool (*receive)(struct connection *connection);
};

extern const struct transport tcp_transport, rdma_transport;
