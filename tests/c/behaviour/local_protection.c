/* Work requests whose own buffers are wrong. */
#include "pair.h"

static void check_protection_error(const struct pair *pair, struct request request)
{
    post(pair, request);
    EXPECT_COMPLETION(pair->requester.send_cq, IBV_WC_LOC_PROT_ERR);
    CHECK_EQ(state_of(pair->requester.qp), IBV_QPS_ERR);
    CHECK(is_untouched(pair->target->addr, REGION_BYTES));
}

CASE(unknown_lkey_is_a_local_protection_error_even_when_unsignaled)
{
    struct pair pair = connect_pair(defaults);
    struct request request = request_for(&pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES);
    request.sge.lkey ^= 0x00550055;
    request.wr.send_flags = 0;
    check_protection_error(&pair, request);
}

CASE(sge_past_its_region_is_a_local_protection_error)
{
    struct pair pair = connect_pair(defaults);
    struct request request = request_for(&pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES);
    request.sge.addr += REGION_BYTES - MESSAGE_BYTES + 1;
    check_protection_error(&pair, request);
}

CASE(read_into_a_region_without_local_write_is_a_local_protection_error)
{
    struct pair pair = connect_pair(defaults);
    pair.source = new_region(pair.requester.pd, 0);
    memset(pair.source->addr, 0, MESSAGE_BYTES);
    check_protection_error(&pair, request_for(&pair, IBV_WR_RDMA_READ, MESSAGE_BYTES));
    CHECK(!memchr(pair.source->addr, GUARD, MESSAGE_BYTES));
}

CASE(lkey_of_a_read_or_atomic_is_checked_when_the_answer_comes)
{
    describe_step("the atomic runs");
    struct pair pair = connect_pair(defaults);
    uint64_t *counter = pair.target->addr;
    *counter = 0;
    struct request add = request_for(&pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    add.sge.lkey ^= 0x00550055;
    post(&pair, add);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_LOC_PROT_ERR);
    CHECK_EQ(*counter, 1);

    describe_step("the responder's refusal comes first");
    pair = connect_pair(defaults);
    struct request read = request_for(&pair, IBV_WR_RDMA_READ, MESSAGE_BYTES);
    read.sge.lkey ^= 0x00550055;
    read.wr.wr.rdma.rkey ^= 0x00550055;
    post(&pair, read);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_REM_ACCESS_ERR);
}

CASE(region_with_no_access_flags_can_be_sent_from)
{
    struct pair pair = connect_pair(defaults);
    pair.source = new_region(pair.requester.pd, 0);
    fill_pattern(pair.source->addr, MESSAGE_BYTES, 2);
    check_send_arrives(&pair);
}

CASE(receive_into_a_region_without_local_write_fails_on_both_sides)
{
    struct pair pair = connect_pair(defaults);
    const struct ibv_mr *read_only = new_region(pair.responder.pd, 0);
    post_receive(&pair.responder, read_only, MESSAGE_BYTES, 0);
    post_send(&pair, MESSAGE_BYTES);
    EXPECT_COMPLETION(pair.responder.recv_cq, IBV_WC_LOC_PROT_ERR);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_REM_OP_ERR);
    CHECK(is_untouched(read_only->addr, REGION_BYTES));
}

CASE(short_receive_is_a_length_error_and_an_invalid_request)
{
    static const uint32_t lengths[] = { MESSAGE_BYTES, 10000 };
    for (size_t i = 0; i < COUNT(lengths); i++) {
        uint32_t room = lengths[i] - 1;
        describe_step("room for %u bytes", room);
        struct pair pair = connect_pair(defaults);
        post_receive(&pair.responder, pair.target, room, 7);
        post_send(&pair, lengths[i]);
        CHECK_EQ(EXPECT_COMPLETION(pair.responder.recv_cq, IBV_WC_LOC_LEN_ERR).wr_id, 7);
        EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_REM_INV_REQ_ERR);
        CHECK(is_untouched((uint8_t *)pair.target->addr + room, REGION_BYTES - room));
    }
}
