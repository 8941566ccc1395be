/* The ways to make a connection, and to end it. */
#include <string.h>

#include "case.h"
#include "traffic.h"

static void check_same_address(const struct sockaddr *one, const struct sockaddr *other)
{
    size_t size = one->sa_family == AF_INET ? sizeof(struct sockaddr_in)
                                            : offsetof(struct sockaddr_in6, sin6_scope_id);
    CHECK_EQ(memcmp(one, other, size), 0);
}

static void check_connected_space(enum rdma_port_space space, int family)
{
    describe_step("family %d", family);
    struct rdma_cm_id *listener = new_listener(space, wildcard(family, 0), 1);
    struct connection both = establish(listener, new_client(listener));
    check_same_address(rdma_get_local_addr(both.client), rdma_get_peer_addr(both.server));
    check_same_address(rdma_get_local_addr(both.server), rdma_get_peer_addr(both.client));
    check_both_directions(both.client->qp, both.server->qp);
}

static void check_datagram_space(int family)
{
    describe_step("family %d", family);
    struct rdma_cm_id *listener = new_listener(RDMA_PS_UDP, wildcard(family, 0), 1);
    struct rdma_cm_id *client = new_client(listener);
    create_qp(client);
    CHECK_EQ(connect_with(client, NULL, 0), 0);
    struct rdma_cm_id *server = EXPECT_EVENT(listener->channel, CONNECT_REQUEST).fields.id;
    create_qp(server);
    uint8_t *buffer = post_buffer(server->qp);
    CHECK_EQ(accept_with(server, NULL, 0), 0);
    struct rdma_ud_param found = EXPECT_EVENT(client->channel, ESTABLISHED).fields.param.ud;
    CHECK_EQ(found.qp_num, server->qp->qp_num);
    CHECK_EQ(found.qkey, RDMA_UDP_QKEY);
    send_message(client->qp, &found, 1);
    expect_message(server->qp, buffer, 1);
}

CASE(tcp_port_space_connects_in_both_families)
{
    check_connected_space(RDMA_PS_TCP, AF_INET);
    check_connected_space(RDMA_PS_TCP, AF_INET6);
}

CASE(ib_port_space_connects_in_both_families)
{
    check_connected_space(RDMA_PS_IB, AF_INET);
    check_connected_space(RDMA_PS_IB, AF_INET6);
}

CASE(udp_port_space_finds_the_qp_in_both_families)
{
    check_datagram_space(AF_INET);
    check_datagram_space(AF_INET6);
}

CASE(loopback_address_reaches_a_wildcard_listener)
{
    struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP, wildcard(AF_INET, 0), 1);
    struct rdma_cm_id *client = new_id(RDMA_PS_TCP);
    resolve(client, parse_address("127.0.0.1", local_port(listener)));
    struct connection both = establish(listener, client);
    check_both_directions(client->qp, both.server->qp);
}

CASE(tos_and_ack_timeout_reach_the_qp)
{
    struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP, wildcard(AF_INET, 0), 1);
    struct rdma_cm_id *client = new_id(RDMA_PS_TCP);
    uint8_t tos = 0x68, timeout = 21;
    CHECK_EQ(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1), 0);
    CHECK_EQ(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1), 0);
    resolve(client, own_address(AF_INET, local_port(listener)));
    struct connection both = establish(listener, client);
    CHECK_EQ(attributes_of(client->qp).timeout, timeout);
    CHECK_EQ(attributes_of(client->qp).ah_attr.grh.traffic_class, tos);
    CHECK_EQ(attributes_of(both.server->qp).ah_attr.grh.traffic_class, tos);
}

static void move_qp(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr attributes = { .qp_state = state };
    int mask;
    CHECK_EQ(rdma_init_qp_attr(id, &attributes, &mask), 0);
    CHECK_EQ(ibv_modify_qp(qp, &attributes, mask), 0);
}

/* Connects a QP that librdmacm does not know, up to the point where the RTU is due. */
static struct connection connect_own_qp(struct ibv_qp *qp)
{
    struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP, wildcard(AF_INET, 0), 1);
    struct rdma_cm_id *client = new_client(listener);
    struct rdma_conn_param terms = parameters(NULL, 0);
    terms.qp_num = qp->qp_num;
    CHECK_EQ(rdma_connect(client, &terms), 0);
    struct rdma_cm_event request = EXPECT_EVENT(listener->channel, CONNECT_REQUEST).fields;
    CHECK_EQ(request.param.conn.qp_num, qp->qp_num);
    create_qp(request.id);
    CHECK_EQ(accept_with(request.id, NULL, 0), 0);
    struct rdma_cm_event response = EXPECT_EVENT(client->channel, CONNECT_RESPONSE).fields;
    CHECK_EQ(response.param.conn.qp_num, request.id->qp->qp_num);
    move_qp(client, qp, IBV_QPS_INIT);
    move_qp(client, qp, IBV_QPS_RTR);
    move_qp(client, qp, IBV_QPS_RTS);
    CHECK(!has_event(listener->channel, 0));
    return (struct connection){ listener, client, request.id };
}

CASE(user_made_qp_connects_with_rdma_establish)
{
    struct ibv_qp *qp = open_endpoint(defaults).qp;
    struct connection both = connect_own_qp(qp);
    CHECK_EQ(rdma_establish(both.client), 0);
    EXPECT_EVENT(both.server->channel, ESTABLISHED);
    check_both_directions(qp, both.server->qp);
}

CASE(rdma_notify_establishes_when_data_comes_before_the_rtu)
{
    struct ibv_qp *qp = open_endpoint(defaults).qp;
    struct connection both = connect_own_qp(qp);
    uint8_t *buffer = post_buffer(both.server->qp);
    send_message(qp, NULL, 1);
    expect_message(both.server->qp, buffer, 1);
    CHECK_EQ(rdma_notify(both.server, IBV_EVENT_COMM_EST), 0);
    EXPECT_EVENT(both.server->channel, ESTABLISHED);

    /* The late RTU makes no second event. */
    CHECK_EQ(rdma_establish(both.client), 0);
    CHECK_EQ(rdma_disconnect(both.client), 0);
    EXPECT_EVENT(both.server->channel, DISCONNECTED);
}

static void check_disconnect(struct rdma_cm_id *first, struct rdma_cm_id *second)
{
    post_buffer(second->qp);
    CHECK_EQ(rdma_disconnect(first), 0);
    EXPECT_EVENT(second->channel, DISCONNECTED);
    CHECK_EQ(rdma_disconnect(second), 0);
    CHECK_EQ(EXPECT_EVENT(first->channel, DISCONNECTED).fields.status, 0);
    EXPECT_COMPLETION(second->recv_cq, IBV_WC_WR_FLUSH_ERR);
}

CASE(either_side_disconnects_and_receives_are_flushed)
{
    struct connection one = new_connection(), other = new_connection();
    check_disconnect(one.client, one.server);
    check_disconnect(other.server, other.client);
}

CASE(both_sides_disconnect_at_once_and_leave_timewait)
{
    struct connection both = new_connection();
    CHECK_EQ(rdma_disconnect(both.client), 0);
    CHECK_EQ(rdma_disconnect(both.server), 0);
    CHECK_EQ(EXPECT_EVENT(both.client->channel, DISCONNECTED).fields.status, 0);
    CHECK_EQ(EXPECT_EVENT(both.server->channel, DISCONNECTED).fields.status, 0);
    EXPECT_EVENT(both.client->channel, TIMEWAIT_EXIT);
    EXPECT_EVENT(both.server->channel, TIMEWAIT_EXIT);
}

CASE(destroying_a_connected_id_disconnects_its_peer)
{
    struct connection both = new_connection();
    rdma_destroy_qp(both.client);
    CHECK_EQ(rdma_destroy_id(both.client), 0);
    EXPECT_EVENT(both.server->channel, DISCONNECTED);
}

CASE(connection_outlives_its_listener)
{
    struct connection both = new_connection();
    CHECK_EQ(rdma_destroy_id(both.listener), 0);
    check_both_directions(both.client->qp, both.server->qp);
    check_disconnect(both.client, both.server);
}

CASE(calls_out_of_order_are_einval)
{
    struct rdma_cm_id *idle = new_id(RDMA_PS_TCP);
    /* librdmacm itself crashes on an id that has no device. */
    CHECK_EQ(bind_to(idle, own_address(AF_INET, 0)), 0);
    CHECK_FAILS(rdma_resolve_route(idle, 1000), EINVAL);
    CHECK_FAILS(rdma_reject(idle, NULL, 0), EINVAL);
    CHECK_FAILS(rdma_notify(idle, IBV_EVENT_COMM_EST), EINVAL);
    struct connection both = new_connection();
    CHECK_FAILS(connect_with(both.client, NULL, 0), EINVAL);
    CHECK_FAILS(rdma_listen(both.client, 1), EINVAL);
    check_both_directions(both.client->qp, both.server->qp);
}
