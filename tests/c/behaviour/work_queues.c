/* Queue capacity, and the order in which requests take effect. */
#include "pair.h"

CASE(send_queue_slot_is_free_only_after_a_completion_is_polled)
{
    struct pair pair = connect_pair(defaults);
    struct request signaled = request_for(&pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES);
    struct request unsignaled = signaled;
    unsignaled.wr.send_flags = 0;
    for (int round = 0; round < 2; round++) {
        CHECK_EQ(ibv_req_notify_cq(pair.requester.send_cq, 0), 0);
        for (uint32_t i = 1; i < pair.requester.granted.max_send_wr; i++)
            post(&pair, unsignaled);
        post(&pair, signaled);
        /* The event shows that all are done, without polling. */
        CHECK(expect_cq_event(&pair.requester) == pair.requester.send_cq);
        CHECK_EQ(try_post(&pair.requester, signaled), ENOMEM);
        EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS);
        CHECK(is_empty(pair.requester.send_cq));
    }
}

CASE(full_receive_queue_is_enomem)
{
    struct pair pair = connect_pair(defaults);
    for (uint32_t i = 0; i < pair.responder.granted.max_recv_wr; i++)
        post_receive(&pair.responder, pair.target, MESSAGE_BYTES, i);
    CHECK_EQ(post_receive_request(&pair.responder, &(struct ibv_recv_wr){ 0 }), ENOMEM);
}

CASE(fenced_send_carries_what_the_read_before_it_fetched)
{
    struct pair pair = connect_pair(defaults);
    const struct ibv_mr *copy = new_region(pair.responder.pd, FULL_ACCESS);
    fill_pattern(pair.target->addr, REGION_BYTES, 2);
    post_receive(&pair.responder, copy, MESSAGE_BYTES, 0);

    /* One list, sending the bytes that the read fetches last. */
    size_t tail = REGION_BYTES - MESSAGE_BYTES;
    struct request read = request_for(&pair, IBV_WR_RDMA_READ, REGION_BYTES);
    struct request send = request_for(&pair, IBV_WR_SEND, MESSAGE_BYTES);
    send.sge.addr += tail;
    send.wr.sg_list = &send.sge;
    send.wr.send_flags |= IBV_SEND_FENCE;
    read.wr.next = &send.wr;
    post(&pair, read);
    EXPECT_COMPLETION(pair.responder.recv_cq, IBV_WC_SUCCESS);
    CHECK_EQ(memcmp(copy->addr, (uint8_t *)pair.target->addr + tail, MESSAGE_BYTES), 0);
}

CASE(atomics_beyond_max_rd_atomic_wait_their_turn)
{
    struct settings settings = defaults;
    settings.reads_in_flight = 1;
    struct pair pair = connect_pair(settings);
    uint64_t *counter = pair.target->addr;
    const uint64_t *fetched = pair.source->addr;
    *counter = 0;
    struct request add = request_for(&pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    for (uint32_t i = 0; i < settings.depth; i++, add.sge.addr += 8)
        post(&pair, add);
    for (uint32_t i = 0; i < settings.depth; i++) {
        EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS);
        CHECK_EQ(fetched[i], i);
    }
    CHECK_EQ(*counter, settings.depth);
}

CASE(write_lands_with_no_verbs_call_and_its_last_byte_last)
{
    struct pair pair = connect_pair(defaults);
    uint8_t *target = pair.target->addr;
    for (uint32_t length = 1; length <= REGION_BYTES; length += length / 4 + 1) {
        describe_step("%u bytes", length);
        memset(target, GUARD, length);
        post(&pair, request_for(&pair, IBV_WR_RDMA_WRITE, length));
        WAIT_UNTIL(__atomic_load_n(&target[length - 1], __ATOMIC_ACQUIRE) != GUARD);
        CHECK_EQ(memcmp(target, pair.source->addr, length), 0);
        EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS);
    }
}

CASE(nothing_touches_a_region_once_it_is_deregistered)
{
    struct pair pair = connect_pair(defaults);
    uint8_t *target = pair.target->addr;
    for (uint32_t i = 0; i < defaults.depth; i++)
        post(&pair, request_for(&pair, IBV_WR_RDMA_WRITE, REGION_BYTES));
    WAIT_UNTIL(__atomic_load_n(target, __ATOMIC_ACQUIRE) != GUARD);
    CHECK_EQ(ibv_dereg_mr(pair.target), 0);
    memset(target, GUARD, REGION_BYTES);
    for (uint32_t i = 0; i < defaults.depth; i++)
        next_completion(pair.requester.send_cq);
    CHECK(is_untouched(target, REGION_BYTES));
}
