/* RC when the responder is not ready or not there. */
#include "counters.h"
#include "pair.h"

CASE(send_with_no_receive_exceeds_the_rnr_retry_count)
{
    struct settings settings = defaults;
    settings.rnr_retry = 2;
    struct pair pair = connect_pair(settings);
    post_send(&pair, MESSAGE_BYTES);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_RNR_RETRY_EXC_ERR);
    CHECK_EQ(state_of(pair.requester.qp), IBV_QPS_ERR);
    CHECK_EQ(state_of(pair.responder.qp), IBV_QPS_RTS);
}

CASE(rnr_retry_of_seven_waits_for_a_late_receive)
{
    struct pair pair = connect_pair(defaults);
    long before = read_counter("rcvd_rnr_err");
    post_send(&pair, MESSAGE_BYTES);
    WAIT_UNTIL(read_counter("rcvd_rnr_err") > before + 10);
    CHECK(read_counter("send_rnr_err") > 10);
    CHECK(is_empty(pair.requester.send_cq));
    post_receive(&pair.responder, pair.target, MESSAGE_BYTES, 0);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS);
    EXPECT_COMPLETION(pair.responder.recv_cq, IBV_WC_SUCCESS);
    CHECK_EQ(memcmp(pair.target->addr, pair.source->addr, MESSAGE_BYTES), 0);
}

static void check_retries_run_out(uint8_t retry_count)
{
    struct settings settings = defaults;
    settings.timeout = 10;
    settings.retry_count = retry_count;
    struct pair pair = connect_pair(settings);
    CHECK_EQ(ibv_destroy_qp(pair.responder.qp), 0);
    post_send(&pair, MESSAGE_BYTES);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_RETRY_EXC_ERR);
    CHECK_EQ(state_of(pair.requester.qp), IBV_QPS_ERR);
}

CASE(vanished_peer_exceeds_the_retry_count)
{
    check_retries_run_out(0);
    check_retries_run_out(2);
}

CASE(retry_count_of_seven_is_not_for_ever)
{
    check_retries_run_out(7);
}

static void check_request_is_repeated(struct settings settings, long losses)
{
    struct pair pair = connect_pair(settings);
    move_to(pair.responder.qp, IBV_QPS_RESET);
    long before = read_counter("foreign_pkts");
    post(&pair, request_for(&pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES));
    WAIT_UNTIL(read_counter("foreign_pkts") >= before + losses);
    connect_endpoint(&pair.responder, pair.requester.local);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS);
    CHECK_EQ(memcmp(pair.target->addr, pair.source->addr, MESSAGE_BYTES), 0);
}

CASE(request_is_repeated_until_the_responder_is_connected)
{
    struct settings settings = defaults;
    settings.timeout = 15;
    check_request_is_repeated(settings, 2);
}

CASE(timeout_of_zero_repeats_a_lost_request_and_spends_no_retry)
{
    struct settings settings = defaults;
    settings.timeout = 0;
    settings.retry_count = 0;
    check_request_is_repeated(settings, 1);
}
