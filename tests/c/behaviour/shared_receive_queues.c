/* The events of an SRQ. */
#include "pair.h"

static struct pair pair_with_receives(int count)
{
    struct settings settings = defaults;
    settings.use_srq = true;
    struct pair pair = connect_pair(settings);
    for (int id = 0; id < count; id++)
        post_receive(&pair.responder, pair.target, MESSAGE_BYTES, id);
    return pair;
}

static void consume_receives(const struct pair *pair, int count)
{
    for (int i = 0; i < count; i++) {
        post_send(pair, MESSAGE_BYTES);
        EXPECT_COMPLETION(pair->requester.send_cq, IBV_WC_SUCCESS);
        EXPECT_COMPLETION(pair->responder.recv_cq, IBV_WC_SUCCESS);
    }
}

CASE(srq_limit_fires_once_when_fewer_receives_remain)
{
    struct pair pair = pair_with_receives(8);
    struct ibv_context *context = pair.responder.context;
    struct ibv_srq *srq = pair.responder.srq;
    struct ibv_srq_attr attributes = { .srq_limit = 4 };
    CHECK_EQ(ibv_modify_srq(srq, &attributes, IBV_SRQ_LIMIT), 0);
    consume_receives(&pair, 4);
    CHECK(!is_readable(context->async_fd));
    consume_receives(&pair, 1);
    CHECK(expect_async_event(context, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == srq);
    consume_receives(&pair, 3);
    CHECK(!is_readable(context->async_fd));
    CHECK_EQ(ibv_query_srq(srq, &attributes), 0);
    CHECK_EQ(attributes.srq_limit, 0);
}

CASE(failed_qp_raises_last_wqe_reached_and_leaves_the_srq_its_receives)
{
    struct pair pair = pair_with_receives(1);
    struct endpoint *responder = &pair.responder;
    move_to(responder->qp, IBV_QPS_ERR);
    struct ibv_async_event event =
        expect_async_event(responder->context, IBV_EVENT_QP_LAST_WQE_REACHED);
    CHECK(event.element.qp == responder->qp);
    CHECK(is_empty(responder->recv_cq));
    move_to(responder->qp, IBV_QPS_RESET);
    connect_endpoint(responder, pair.requester.local);
    consume_receives(&pair, 1);
}

CASE(qp_on_an_srq_refuses_receives_of_its_own)
{
    struct pair pair = pair_with_receives(0);
    struct ibv_recv_wr request = { 0 }, *refused;
    CHECK_EQ(ibv_post_recv(pair.responder.qp, &request, &refused), EINVAL);
}
