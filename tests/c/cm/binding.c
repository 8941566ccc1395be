/* Which ids may have which addresses and ports. */
#include <string.h>

#include "case.h"
#include "traffic.h"

#define SERVICE 7000

static const int families[] = { AF_INET, AF_INET6 };

static struct rdma_cm_id *id_with(int option, int value)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    set_flag(id, option, value);
    return id;
}

CASE(port_0_takes_a_free_port)
{
    struct rdma_cm_id *first = new_id(RDMA_PS_TCP), *second = new_id(RDMA_PS_TCP);
    CHECK_EQ(bind_to(first, wildcard(AF_INET, 0)), 0);
    CHECK_EQ(bind_to(second, wildcard(AF_INET, 0)), 0);
    CHECK(local_port(first) && local_port(second) && local_port(first) != local_port(second));
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), wildcard(AF_INET, local_port(first))),
                EADDRNOTAVAIL);
}

CASE(only_a_specific_address_binds_to_the_device)
{
    for (size_t i = 0; i < COUNT(families); i++) {
        struct rdma_cm_id *any = new_id(RDMA_PS_TCP), *specific = new_id(RDMA_PS_TCP);
        CHECK_EQ(bind_to(any, wildcard(families[i], 0)), 0);
        CHECK(!any->verbs);
        CHECK_EQ(bind_to(specific, own_address(families[i], 0)), 0);
        CHECK(specific->verbs);
        CHECK_EQ(strcmp(ibv_get_device_name(specific->verbs->device), defaults.device), 0);
        CHECK_EQ(specific->port_num, PORT);
    }
}

/* As with the kernel, a wildcard on either side gives another errno. */
CASE(taken_port_is_refused_until_its_id_is_destroyed)
{
    for (size_t i = 0; i < COUNT(families); i++) {
        union address forms[] = { wildcard(families[i], SERVICE),
                                  own_address(families[i], SERVICE) };
        for (int pair = 0; pair < 4; pair++) {
            describe_step("family %d, forms %d and %d", families[i], pair / 2, pair % 2);
            struct rdma_cm_id *first = new_id(RDMA_PS_TCP), *second = new_id(RDMA_PS_TCP);
            CHECK_EQ(bind_to(first, forms[pair / 2]), 0);
            CHECK_FAILS(bind_to(second, forms[pair % 2]), pair == 3 ? EADDRINUSE : EADDRNOTAVAIL);
            CHECK_EQ(rdma_destroy_id(first), 0);
            CHECK_EQ(bind_to(second, forms[pair % 2]), 0);
            CHECK_EQ(rdma_destroy_id(second), 0);
        }
    }
}

CASE(each_port_space_has_its_own_ports)
{
    static const enum rdma_port_space spaces[] = { RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB };
    for (size_t i = 0; i < COUNT(spaces); i++) {
        new_listener(spaces[i], wildcard(AF_INET, SERVICE), 1);
        CHECK_FAILS(bind_to(new_id(spaces[i]), wildcard(AF_INET, SERVICE)), EADDRNOTAVAIL);
    }
}

CASE(foreign_address_is_eaddrnotavail)
{
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), parse_address("198.51.100.1", 0)), EADDRNOTAVAIL);
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), parse_address("2001:db8:f::1", 0)), EADDRNOTAVAIL);
}

CASE(binding_twice_is_einval)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    CHECK_EQ(bind_to(id, wildcard(AF_INET, 0)), 0);
    CHECK_FAILS(bind_to(id, wildcard(AF_INET, 0)), EINVAL);
}

CASE(reuseaddr_shares_a_port_among_ids_that_do_not_listen)
{
    union address address = own_address(AF_INET, SERVICE);
    struct rdma_cm_id *first = id_with(RDMA_OPTION_ID_REUSEADDR, 1);
    struct rdma_cm_id *second = id_with(RDMA_OPTION_ID_REUSEADDR, 1);
    CHECK_EQ(bind_to(first, address), 0);
    CHECK_EQ(bind_to(second, address), 0);
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), address), EADDRINUSE);
    CHECK_FAILS(rdma_listen(first, 1), EADDRINUSE);
    CHECK_EQ(rdma_destroy_id(second), 0);
    CHECK_EQ(rdma_listen(first, 1), 0);
    CHECK_FAILS(bind_to(id_with(RDMA_OPTION_ID_REUSEADDR, 1), address), EADDRINUSE);
}

CASE(afonly_gives_each_family_its_own_listener)
{
    struct rdma_cm_id *listeners[COUNT(families)];
    for (size_t i = 0; i < COUNT(families); i++) {
        listeners[i] = id_with(RDMA_OPTION_ID_AFONLY, 1);
        CHECK_EQ(bind_to(listeners[i], wildcard(families[i], SERVICE)), 0);
        CHECK_EQ(rdma_listen(listeners[i], 1), 0);
    }
    for (size_t i = 0; i < COUNT(families); i++)
        establish(listeners[i], new_client(listeners[i]));
}

CASE(ipv6_wildcard_without_afonly_serves_ipv4_too)
{
    struct rdma_cm_id *listener = id_with(RDMA_OPTION_ID_AFONLY, 0), *client = new_id(RDMA_PS_TCP);
    CHECK_EQ(bind_to(listener, wildcard(AF_INET6, SERVICE)), 0);
    CHECK_EQ(rdma_listen(listener, 1), 0);
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), wildcard(AF_INET, SERVICE)), EADDRNOTAVAIL);
    resolve(client, own_address(AF_INET, SERVICE));
    struct connection connection = establish(listener, client);
    check_both_directions(client->qp, connection.server->qp);
}

CASE(address_without_a_route_gives_addr_error)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    union address peer = parse_address("198.51.100.1", SERVICE);
    CHECK_EQ(rdma_resolve_addr(id, NULL, &peer.any, 1000), 0);
    CHECK(EXPECT_EVENT(id->channel, ADDR_ERROR).fields.status < 0);
}

CASE(unused_address_gives_addr_error_and_leaves_the_id_usable)
{
    const char *unused[] = { "192.0.2.99", "2001:db8::99" };
    for (size_t i = 0; i < COUNT(families); i++) {
        struct rdma_cm_id *id = new_id(RDMA_PS_TCP), *gone = new_id(RDMA_PS_TCP);
        union address peer = parse_address(unused[i], SERVICE);
        CHECK_EQ(rdma_resolve_addr(gone, NULL, &peer.any, 50), 0);
        CHECK_EQ(rdma_destroy_id(gone), 0);
        CHECK_EQ(rdma_resolve_addr(id, NULL, &peer.any, 100), 0);
        CHECK_EQ(EXPECT_EVENT(id->channel, ADDR_ERROR).fields.status, -ETIMEDOUT);
        resolve(id, own_address(families[i], SERVICE));
    }
}
