/* Each message carries private data up to its limit, and refuses one byte more. */
#include <string.h>

#include "case.h"
#include "ids.h"
#include "pattern.h"

enum { CONNECT = 56, ACCEPT = 196, REJECT = 148, UD_CONNECT = 180, UD_ANSWER = 136 };
enum { CONSUMER_REJECT = 28, SIDR_REJECT = 2 };

static const uint8_t *data_of(uint8_t length)
{
    static uint8_t data[UINT8_MAX];
    fill_pattern(data, length, length);
    return data;
}

static void check_data(struct event event, uint8_t length)
{
    CHECK(event.fields.param.conn.private_data_len >= length);
    CHECK_EQ(memcmp(event.data, data_of(length), length), 0);
    for (int i = length; i < event.fields.param.conn.private_data_len; i++)
        CHECK_EQ(event.data[i], 0);
}

static struct connection request(enum rdma_port_space space, uint8_t length)
{
    struct rdma_cm_id *listener = new_listener(space, wildcard(AF_INET, 0), 1);
    struct rdma_cm_id *client = new_client(listener);
    CHECK_EQ(connect_with(client, data_of(length), length), 0);
    struct event event = EXPECT_EVENT(listener->channel, CONNECT_REQUEST);
    check_data(event, length);
    return (struct connection){ listener, client, event.fields.id };
}

CASE(connect_and_accept_carry_private_data)
{
    static const uint8_t lengths[][2] = { { 0, 0 }, { 1, 1 }, { CONNECT, ACCEPT } };
    for (size_t i = 0; i < COUNT(lengths); i++) {
        struct connection both = request(RDMA_PS_TCP, lengths[i][0]);
        CHECK_EQ(accept_with(both.server, data_of(lengths[i][1]), lengths[i][1]), 0);
        check_data(EXPECT_EVENT(both.client->channel, CONNECT_RESPONSE), lengths[i][1]);
    }
}

CASE(reject_carries_private_data)
{
    struct connection both = request(RDMA_PS_TCP, 0);
    CHECK_EQ(rdma_reject(both.server, data_of(REJECT), REJECT), 0);
    struct event event = EXPECT_EVENT(both.client->channel, REJECTED);
    CHECK_EQ(event.fields.status, CONSUMER_REJECT);
    check_data(event, REJECT);
}

CASE(datagram_request_and_answers_carry_private_data)
{
    struct connection both = request(RDMA_PS_UDP, UD_CONNECT);
    CHECK_EQ(accept_with(both.server, data_of(UD_ANSWER), UD_ANSWER), 0);
    check_data(EXPECT_EVENT(both.client->channel, ESTABLISHED), UD_ANSWER);

    both = request(RDMA_PS_UDP, 0);
    CHECK_EQ(rdma_reject(both.server, data_of(UD_ANSWER), UD_ANSWER), 0);
    struct event event = EXPECT_EVENT(both.client->channel, UNREACHABLE);
    CHECK_EQ(event.fields.status, SIDR_REJECT);
    check_data(event, UD_ANSWER);
}

static void check_limits(enum rdma_port_space space, int connect, int accept, int reject)
{
    const uint8_t *data = data_of(UINT8_MAX);
    struct rdma_cm_id *client = new_client(new_listener(space, wildcard(AF_INET, 0), 1));
    CHECK_FAILS(connect_with(client, data, connect + 1), EINVAL);
    CHECK_FAILS(connect_with(client, data, UINT8_MAX), EINVAL);
    CHECK_FAILS(accept_with(request(space, 0).server, data, accept + 1), EINVAL);
    CHECK_FAILS(rdma_reject(request(space, 0).server, data, reject + 1), EINVAL);
}

CASE(private_data_that_is_too_long_is_einval)
{
    check_limits(RDMA_PS_TCP, CONNECT, ACCEPT, REJECT);
    describe_step("datagrams");
    check_limits(RDMA_PS_UDP, UD_CONNECT, UD_ANSWER, UD_ANSWER);
}
