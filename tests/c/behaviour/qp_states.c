/* The QP state machine and its flushes. */
#include "pair.h"

static void check_flushed_in_order(struct ibv_cq *cq, uint64_t count)
{
    for (uint64_t id = 0; id < count; id++)
        CHECK_EQ(EXPECT_COMPLETION(cq, IBV_WC_WR_FLUSH_ERR).wr_id, id);
    CHECK(is_empty(cq));
}

static void post_unsignaled_sends(const struct pair *pair, uint64_t count)
{
    struct request request = request_for(pair, IBV_WR_SEND, MESSAGE_BYTES);
    request.wr.send_flags = 0;
    for (request.wr.wr_id = 0; request.wr.wr_id < count; request.wr.wr_id++)
        post(pair, request);
}

CASE(error_state_flushes_both_queues_in_order)
{
    struct pair pair = connect_pair(defaults);
    for (uint64_t id = 0; id < 5; id++)
        post_receive(&pair.requester, pair.source, MESSAGE_BYTES, id);
    /* The responder has no receives, so these stay queued. */
    post_unsignaled_sends(&pair, 5);
    move_to(pair.requester.qp, IBV_QPS_ERR);
    check_flushed_in_order(pair.requester.send_cq, 5);
    check_flushed_in_order(pair.requester.recv_cq, 5);
}

CASE(posting_in_the_error_state_succeeds_and_flushes)
{
    struct pair pair = connect_pair(defaults);
    move_to(pair.requester.qp, IBV_QPS_ERR);
    post_unsignaled_sends(&pair, 2);
    post_receive(&pair.requester, pair.source, MESSAGE_BYTES, 0);
    check_flushed_in_order(pair.requester.send_cq, 2);
    check_flushed_in_order(pair.requester.recv_cq, 1);
}

CASE(failed_request_completes_after_earlier_ones_and_flushes_later_ones)
{
    struct pair pair = connect_pair(defaults);
    struct request good = request_for(&pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES), bad = good;
    aim(&bad, 0, pair.target->rkey);
    post(&pair, good);
    post(&pair, bad);
    post_unsignaled_sends(&pair, 3);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_REM_ACCESS_ERR);
    check_flushed_in_order(pair.requester.send_cq, 3);
}

CASE(posting_before_the_qp_is_ready_is_einval)
{
    struct endpoint endpoint = open_endpoint(defaults);
    struct request send = { .wr.opcode = IBV_WR_SEND };
    struct ibv_recv_wr receive = { 0 };
    CHECK_EQ(post_receive_request(&endpoint, &receive), EINVAL);
    CHECK_EQ(try_post(&endpoint, send), EINVAL);
    move_to_init(&endpoint);
    CHECK_EQ(post_receive_request(&endpoint, &receive), 0);
    CHECK_EQ(try_post(&endpoint, send), EINVAL);
}

CASE(reset_discards_requests_and_the_qp_connects_again)
{
    struct pair pair = connect_pair(defaults);
    check_send_arrives(&pair);
    post_receive(&pair.responder, pair.target, 1, 0);
    move_to(pair.requester.qp, IBV_QPS_ERR);
    move_to(pair.requester.qp, IBV_QPS_RESET);
    move_to(pair.responder.qp, IBV_QPS_RESET);
    connect_endpoint(&pair.requester, pair.responder.local);
    connect_endpoint(&pair.responder, pair.requester.local);
    check_send_arrives(&pair);
}

CASE(transition_that_skips_a_state_or_has_the_wrong_mask_is_einval)
{
    struct endpoint endpoint = open_endpoint(defaults);
    struct ibv_qp_attr rtr = rtr_attributes(&endpoint, endpoint.local);
    CHECK_EQ(ibv_modify_qp(endpoint.qp, &rtr, RC_RTR_MASK), EINVAL);
    CHECK_EQ(state_of(endpoint.qp), IBV_QPS_RESET);
    move_to_init(&endpoint);
    CHECK_EQ(ibv_modify_qp(endpoint.qp, &rtr, RC_RTR_MASK & ~IBV_QP_DEST_QPN), EINVAL);
    CHECK_EQ(ibv_modify_qp(endpoint.qp, &rtr, RC_RTR_MASK | IBV_QP_SQ_PSN), EINVAL);
    CHECK_EQ(state_of(endpoint.qp), IBV_QPS_INIT);
    CHECK_EQ(ibv_modify_qp(endpoint.qp, &rtr, RC_RTR_MASK), 0);
}

CASE(query_qp_returns_what_was_set)
{
    struct pair pair = connect_pair(defaults);
    struct ibv_qp_attr got;
    struct ibv_qp_init_attr created;
    int mask = RC_RTR_MASK | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_CAP;
    CHECK_EQ(ibv_query_qp(pair.requester.qp, &got, mask, &created), 0);
    CHECK_EQ(got.qp_state, IBV_QPS_RTS);
    CHECK_EQ(128 << got.path_mtu, pair.requester.settings.mtu);
    CHECK_EQ(got.dest_qp_num, pair.responder.local.qpn);
    CHECK_EQ(got.sq_psn, defaults.first_psn);
    CHECK_EQ(got.rq_psn, defaults.first_psn);
    CHECK_EQ(got.timeout, defaults.timeout);
    CHECK_EQ(got.retry_cnt, defaults.retry_count);
    CHECK_EQ(got.rnr_retry, defaults.rnr_retry);
    CHECK_EQ(got.max_rd_atomic, defaults.reads_in_flight);
    CHECK_EQ(got.qp_access_flags, defaults.qp_access);
    CHECK_EQ(memcmp(&got.ah_attr.grh.dgid, &pair.responder.local.gid, 16), 0);
    CHECK_EQ(created.qp_type, IBV_QPT_RC);
    CHECK(created.send_cq == pair.requester.send_cq);
    CHECK_EQ(created.cap.max_send_wr, pair.requester.granted.max_send_wr);
}
