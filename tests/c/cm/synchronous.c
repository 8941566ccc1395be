/* Ids without a channel, made from what rdma_getaddrinfo returns. */
#include <arpa/inet.h>
#include <netdb.h>
#include <pthread.h>

#include "case.h"
#include "traffic.h"

static struct rdma_cm_id *new_endpoint(int family, int flags)
{
    union address own = own_address(family, 0);
    char node[NI_MAXHOST];
    CHECK_EQ(getnameinfo(&own.any, sizeof own, node, sizeof node, NULL, 0, NI_NUMERICHOST), 0);
    struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *found;
    CHECK_EQ(rdma_getaddrinfo(node, "7000", &hints, &found), 0);
    CHECK_EQ(found->ai_family, family);
    CHECK_EQ(found->ai_qp_type, IBV_QPT_RC);
    struct ibv_qp_init_attr attributes = {
        .cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
    };
    struct rdma_cm_id *id;
    CHECK_EQ(rdma_create_ep(&id, found, NULL, &attributes), 0);
    rdma_freeaddrinfo(found);
    return id;
}

static void *accept_one(void *listener)
{
    struct rdma_cm_id *server;
    CHECK_EQ(rdma_get_request(listener, &server), 0);
    CHECK_EQ(rdma_accept(server, NULL), 0);
    return server;
}

static void check_family(int family)
{
    describe_step("family %d", family);
    struct rdma_cm_id *listener = new_endpoint(family, RAI_PASSIVE), *server;
    CHECK_EQ(local_port(listener), 7000);
    CHECK_EQ(rdma_listen(listener, 0), 0);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, accept_one, listener), 0);
    struct rdma_cm_id *client = new_endpoint(family, 0);
    CHECK_EQ(rdma_connect(client, NULL), 0);
    CHECK_EQ(pthread_join(thread, (void **)&server), 0);
    check_both_directions(client->qp, server->qp);
    rdma_destroy_ep(server);
    CHECK_EQ(rdma_disconnect(client), 0);
    rdma_destroy_ep(client);
    rdma_destroy_ep(listener);
}

CASE(synchronous_ids_connect_in_both_families)
{
    check_family(AF_INET);
    check_family(AF_INET6);
}

CASE(synchronous_connect_without_a_listener_is_econnrefused)
{
    CHECK_FAILS(rdma_connect(new_endpoint(AF_INET, 0), NULL), ECONNREFUSED);
}
