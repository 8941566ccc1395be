/* Mistakes with librdmacm. */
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
