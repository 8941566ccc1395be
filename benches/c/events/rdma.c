/* Inline RC sends. librdmacm gives each connection its own CQs and completion channels. */
#include <rdma/rdma_verbs.h>

#include "check.h"
#include "transport.h"

#define SENDS_FOR_A_COMPLETION 4

static struct rdma_cm_id *listener;

static struct rdma_cm_id *create_endpoint(struct rdma_addrinfo info)
{
    struct ibv_qp_init_attr attributes = {
        .qp_type = IBV_QPT_RC,
        .cap = { .max_send_wr = 256, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1,
                 .max_inline_data = MESSAGE_BYTES },
    };
    info.ai_family = AF_INET;
    info.ai_qp_type = IBV_QPT_RC;
    info.ai_port_space = RDMA_PS_TCP;
    struct rdma_cm_id *id;
    CHECK_EQ(rdma_create_ep(&id, &info, NULL, &attributes), 0);
    return id;
}

static void post_receive(struct connection *connection)
{
    CHECK_EQ(rdma_post_recv(connection->id, NULL, connection->incoming, MESSAGE_BYTES, connection->mr), 0);
}

static void prepare_to_receive(struct connection *connection)
{
    connection->fd = connection->id->recv_cq_channel->fd;
    connection->mr = rdma_reg_msgs(connection->id, connection->incoming, MESSAGE_BYTES);
    CHECK(connection->mr);
    CHECK_EQ(ibv_req_notify_cq(connection->id->recv_cq, 0), 0);
    post_receive(connection);
}

static void start_listening(struct sockaddr_in address)
{
    listener = create_endpoint((struct rdma_addrinfo){
        .ai_flags = RAI_PASSIVE,
        .ai_src_addr = (struct sockaddr *)&address,
        .ai_src_len = sizeof address,
    });
    CHECK_EQ(rdma_listen(listener, 0), 0);
}

static void accept_one(struct connection *connection)
{
    CHECK_EQ(rdma_get_request(listener, &connection->id), 0);
    prepare_to_receive(connection);
    CHECK_EQ(rdma_accept(connection->id, NULL), 0);
}

static void connect_one(struct connection *connection, struct sockaddr_in address)
{
    connection->id = create_endpoint((struct rdma_addrinfo){
        .ai_dst_addr = (struct sockaddr *)&address,
        .ai_dst_len = sizeof address,
    });
    prepare_to_receive(connection);
    CHECK_EQ(rdma_connect(connection->id, NULL), 0);
}

static bool take_completion(struct ibv_cq *cq)
{
    struct ibv_wc completion;
    int polled = ibv_poll_cq(cq, 1, &completion);
    CHECK(polled >= 0);
    if (polled && completion.status != IBV_WC_SUCCESS)
        FAIL("a request ended with \"%s\"", ibv_wc_status_str(completion.status));
    return polled;
}

static void send_one(struct connection *connection)
{
    while (take_completion(connection->id->send_cq)) {
    }
    int flags = IBV_SEND_INLINE;
    if (++connection->sends % SENDS_FOR_A_COMPLETION == 0)
        flags |= IBV_SEND_SIGNALED;
    CHECK_EQ(rdma_post_send(connection->id, NULL, connection->outgoing, MESSAGE_BYTES, NULL, flags), 0);
}

/* One poll is enough, because the peer sends no more until it is answered. */
static bool receive_one(struct connection *connection)
{
    struct ibv_cq *cq;
    void *unused;
    CHECK_EQ(ibv_get_cq_event(connection->id->recv_cq_channel, &cq, &unused), 0);
    ibv_ack_cq_events(cq, 1);
    CHECK_EQ(ibv_req_notify_cq(cq, 0), 0);
    if (!take_completion(cq))
        return false;
    post_receive(connection);
    return true;
}

const struct transport rdma_transport = {
    "rdma", start_listening, accept_one, connect_one, send_one, receive_one,
};
