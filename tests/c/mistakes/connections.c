/* Mistakes with librdmacm. */
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cm/ids.h"
#include "mistake.h"

CASE(connecting_before_the_server_listens)
{
    struct rdma_cm_id *client = new_id(RDMA_PS_TCP);
    resolve(client, own_address(AF_INET, 7471));
    CHECK_EQ(connect_with(client, NULL, 0), 0);
    CHECK_EQ(EXPECT_EVENT(client->channel, REJECTED).fields.status, 8);
    EXPLAINS(":7471|REJECTED with reason 8|start the server first");
}

CASE(two_servers_on_one_port)
{
    new_listener(RDMA_PS_TCP, wildcard(AF_INET, 7471), 0);
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), wildcard(AF_INET, 7471)), EADDRNOTAVAIL);
    EXPLAINS("rdma_bind_addr|0.0.0.0:7471 is in use");
}

CASE(binding_to_the_peers_address)
{
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), parse_address("192.0.2.2", 0)), EADDRNOTAVAIL);
    EXPLAINS("rdma_bind_addr|192.0.2.2 is not an address of the device");
}

CASE(resolving_the_route_before_the_address)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    CHECK_EQ(bind_to(id, own_address(AF_INET, 0)), 0);
    CHECK_FAILS(rdma_resolve_route(id, 1000), EINVAL);
    EXPLAINS("rdma_resolve_route|resolves the address and the route");
}

CASE(too_much_private_data)
{
    static const char data[100];
    struct rdma_cm_id *client = new_client(new_listener(RDMA_PS_TCP, own_address(AF_INET, 0), 0));
    CHECK_FAILS(connect_with(client, data, sizeof data), EINVAL);
    EXPLAINS("rdma_connect|100 bytes of private data|56");
}

/* The first refusal passes for a search for a free port, once a bind has succeeded. */
CASE(port_in_use_after_a_search_and_then_a_quick_exit)
{
    new_listener(RDMA_PS_TCP, wildcard(AF_INET, 7471), 0);
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), wildcard(AF_INET, 7471)), EADDRNOTAVAIL);
    new_listener(RDMA_PS_TCP, wildcard(AF_INET, 7472), 0);
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), wildcard(AF_INET, 7472)), EADDRNOTAVAIL);
    EXPLAINS("rdma_bind_addr|0.0.0.0:7472 is in use");
    _exit(0);
}

CASE(channels_with_no_descriptor_left)
{
    struct ibv_context *context = open_device(defaults.device);
    rdma_destroy_event_channel(new_channel());
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, 0 }), 0);
    CHECK_REFUSED(ibv_create_comp_channel(context), EMFILE);
    CHECK(!rdma_create_event_channel());
    EXPLAINS("ibv_create_comp_channel|Too many open files");
    EXPLAINS("rdma_create_event_channel|Too many open files");
}

CASE(parents_id_in_a_forked_child)
{
    struct rdma_cm_id *id = new_listener(RDMA_PS_TCP, wildcard(AF_INET, 0), 0);
    if (fork() == 0) {
        struct rdma_cm_event *event;
        _exit(rdma_listen(id, 1) == -1 && rdma_get_cm_event(id->channel, &event) == -1 ? 0 : 1);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    EXPLAINS("rdma_listen|fork");
    EXPLAINS("rdma_get_cm_event|fork");
}
