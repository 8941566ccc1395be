/* Orders that no NIC promises. */
#include "hazard.h"

static struct request from_second_word(const struct pair *pair, enum ibv_wr_opcode opcode)
{
    struct request request = request_for(pair, opcode, 8);
    request.sge.addr += 8;
    return request;
}

HAZARD_RUN(with_a_neighbour, write_follows_a_read_with_no_fence)
{
    struct request write = from_second_word(pair, IBV_WR_RDMA_WRITE);
    write.wr.send_flags |= is_careful ? IBV_SEND_FENCE : 0;
    words_of(pair->target)[0] = 42;
    post(pair, request_for(pair, IBV_WR_RDMA_READ, 8));
    post(pair, write);
    await_send(pair);
    await_send(pair);
    CHECK_EQ(words_of(pair->source)[0], 42);
}

HAZARD_RUN(with_a_neighbour, result_of_a_read_is_passed_on_with_no_fence)
{
    struct request write = request_for(pair, IBV_WR_RDMA_WRITE, 8);
    aim(&write, (uintptr_t)&words_of(pair->target)[1], pair->target->rkey);
    write.wr.send_flags |= is_careful ? IBV_SEND_FENCE : 0;
    words_of(pair->target)[0] = 42;
    post(pair, request_for(pair, IBV_WR_RDMA_READ, 8));
    post(pair, write);
    await_send(pair);
    await_send(pair);
    CHECK_EQ(words_of(pair->target)[1], 42);
}

HAZARD(message_on_one_qp_announces_a_write_on_another)
{
    struct pair other = connect_pair(defaults);
    post_receive(&pair->responder, pair->target, 8, 0);
    post(&other, request_for(&other, IBV_WR_RDMA_WRITE, 8));
    if (is_careful)
        await_send(&other);
    post_send(pair, 8);
    await_receive(pair);
    CHECK_EQ(words_of(other.target)[0], words_of(other.source)[0]);
    if (!is_careful)
        await_send(&other);
    await_send(pair);
    close_pair(&other);
}

HAZARD(senders_completion_stands_for_the_receivers)
{
    post_receive(&pair->responder, pair->target, 8, 0);
    post_send(pair, 8);
    await_send(pair);
    if (is_careful)
        await_receive(pair);
    else
        CHECK(!is_empty(pair->responder.recv_cq));
}

HAZARD(every_event_is_taken_to_have_a_completion)
{
    struct ibv_cq *cq = pair->requester.send_cq;
    CHECK_EQ(ibv_req_notify_cq(cq, 0), 0);
    post(pair, request_for(pair, IBV_WR_RDMA_WRITE, 8));
    for (bool is_done = false; !is_done;) {
        expect_cq_event(&pair->requester);
        CHECK_EQ(ibv_req_notify_cq(cq, 0), 0);
        is_done = !is_empty(cq);
        CHECK(is_done || is_careful);
    }
}
