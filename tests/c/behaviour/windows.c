/* Memory windows, and registering a region again. */
#include "pair.h"

#define WINDOW_OFFSET 128

struct window {
    struct ibv_mr *region;
    struct ibv_mw *mw;
    uint32_t earlier_rkey, rkey;
    uint64_t start;
};

static struct window post_bind(const struct pair *pair, int region_access)
{
    struct window window = { .region = new_region(pair->responder.pd, region_access),
                             .mw = ibv_alloc_mw(pair->responder.pd, IBV_MW_TYPE_2) };
    CHECK(window.mw);
    window.earlier_rkey = window.mw->rkey;
    window.rkey = ibv_inc_rkey(window.mw->rkey);
    window.start = (uintptr_t)window.region->addr + WINDOW_OFFSET;
    struct ibv_send_wr bind = {
        .opcode = IBV_WR_BIND_MW,
        .send_flags = IBV_SEND_SIGNALED,
        .bind_mw = { window.mw, window.rkey,
                     { window.region, window.start, MESSAGE_BYTES, IBV_ACCESS_REMOTE_WRITE } },
    };
    CHECK_EQ(try_post(&pair->responder, (struct request){ .wr = bind }), 0);
    return window;
}

static struct window bind_window(const struct pair *pair)
{
    struct window window = post_bind(pair, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    CHECK_EQ(EXPECT_COMPLETION(pair->responder.send_cq, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
    CHECK_EQ(window.mw->rkey, window.rkey);
    return window;
}

static void write_through(const struct pair *pair, uint64_t address, uint32_t rkey,
                          enum ibv_wc_status status)
{
    struct request write = request_for(pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES);
    aim(&write, address, rkey);
    post(pair, write);
    EXPECT_COMPLETION(pair->requester.send_cq, status);
}

CASE(window_opens_only_its_part_of_the_region)
{
    struct pair pair = connect_pair(defaults);
    struct window window = bind_window(&pair);
    const char *bytes = window.region->addr;
    write_through(&pair, window.start, window.rkey, IBV_WC_SUCCESS);
    CHECK_EQ(memcmp(bytes + WINDOW_OFFSET, pair.source->addr, MESSAGE_BYTES), 0);
    write_through(&pair, window.start + 1, window.rkey, IBV_WC_REM_ACCESS_ERR);
    CHECK(is_untouched(bytes + WINDOW_OFFSET + MESSAGE_BYTES, 1));
}

CASE(window_refuses_its_earlier_key)
{
    struct pair pair = connect_pair(defaults);
    struct window window = bind_window(&pair);
    write_through(&pair, window.start, window.earlier_rkey, IBV_WC_REM_ACCESS_ERR);
}

CASE(window_needs_a_region_that_allows_binding)
{
    struct pair pair = connect_pair(defaults);
    post_bind(&pair, FULL_ACCESS);
    EXPECT_COMPLETION(pair.responder.send_cq, IBV_WC_MW_BIND_ERR);
}

CASE(region_is_busy_until_a_send_invalidates_its_window)
{
    struct pair pair = connect_pair(defaults);
    struct window window = bind_window(&pair);
    CHECK_EQ(ibv_dereg_mr(window.region), EBUSY);

    struct request send = request_for(&pair, IBV_WR_SEND_WITH_INV, MESSAGE_BYTES);
    send.wr.invalidate_rkey = window.rkey;
    post_receive(&pair.responder, pair.target, MESSAGE_BYTES, 0);
    post(&pair, send);
    struct ibv_wc received = EXPECT_COMPLETION(pair.responder.recv_cq, IBV_WC_SUCCESS);
    CHECK_EQ(received.wc_flags, IBV_WC_WITH_INV);
    CHECK_EQ(received.invalidated_rkey, window.rkey);
    CHECK_EQ(ibv_dereg_mr(window.region), 0);
}

CASE(built_bind_shows_its_key_only_once_it_is_posted)
{
    struct pair pair = connect_pair(defaults);
    struct endpoint *owner = &pair.responder;
    struct ibv_qp_init_attr_ex init = {
        .qp_type = IBV_QPT_RC,
        .send_cq = owner->send_cq,
        .recv_cq = owner->recv_cq,
        .cap = owner->granted,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = owner->pd,
        .send_ops_flags = IBV_QP_EX_WITH_BIND_MW,
    };
    owner->qp = ibv_create_qp_ex(owner->context, &init);
    struct ibv_mw *mw = ibv_alloc_mw(owner->pd, IBV_MW_TYPE_2);
    CHECK(owner->qp && mw);
    connect_endpoint(owner, pair.requester.local);
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(owner->qp);
    struct ibv_mr *region = new_region(owner->pd, IBV_ACCESS_MW_BIND);
    struct ibv_mw_bind_info part = { region, (uintptr_t)region->addr, 1, IBV_ACCESS_REMOTE_READ };
    uint32_t earlier = mw->rkey;

    ibv_wr_start(qp);
    ibv_wr_bind_mw(qp, mw, ibv_inc_rkey(earlier), &part);
    ibv_wr_abort(qp);
    CHECK_EQ(mw->rkey, earlier);
    ibv_wr_start(qp);
    ibv_wr_bind_mw(qp, mw, ibv_inc_rkey(earlier), &part);
    CHECK_EQ(ibv_wr_complete(qp), 0);
    CHECK_EQ(mw->rkey, ibv_inc_rkey(earlier));
}

CASE(key_that_cannot_be_invalidated_is_a_bind_error)
{
    struct settings settings = defaults;
    settings.timeout = 12;
    settings.retry_count = 0;
    struct pair pair = connect_pair(settings);
    describe_step("by a send, which gets no answer");
    struct request send = request_for(&pair, IBV_WR_SEND_WITH_INV, MESSAGE_BYTES);
    send.wr.invalidate_rkey = bind_window(&pair).earlier_rkey;
    post_receive(&pair.responder, pair.target, MESSAGE_BYTES, 0);
    post(&pair, send);
    EXPECT_COMPLETION(pair.responder.recv_cq, IBV_WC_MW_BIND_ERR);
    CHECK_EQ(state_of(pair.responder.qp), IBV_QPS_ERR);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_RETRY_EXC_ERR);

    describe_step("locally");
    pair = connect_pair(defaults);
    struct request invalidate = {
        .wr = { .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = bind_window(&pair).earlier_rkey },
    };
    CHECK_EQ(try_post(&pair.responder, invalidate), 0);
    EXPECT_COMPLETION(pair.responder.send_cq, IBV_WC_MW_BIND_ERR);
}

CASE(failed_rereg_leaves_the_region_as_it_was)
{
    struct pair pair = connect_pair(defaults);
    CHECK(ibv_rereg_mr(pair.target, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
                       IBV_ACCESS_REMOTE_WRITE) != 0);
    write_through(&pair, (uintptr_t)pair.target->addr, pair.target->rkey, IBV_WC_SUCCESS);
}
