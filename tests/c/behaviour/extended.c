/* The extended interfaces, SQ drain, and resizing an SRQ. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "pair.h"

/* Gives the requester a QP with ibv_wr_* and room for two requests, on a CQ with timestamps. */
static struct ibv_qp_ex *extend_requester(struct pair *pair, struct ibv_cq_ex **cq)
{
    struct endpoint *requester = &pair->requester;
    *cq = ibv_create_cq_ex(requester->context, &(struct ibv_cq_init_attr_ex){
        .cqe = 8,
        .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
    });
    CHECK(*cq);
    requester->send_cq = ibv_cq_ex_to_cq(*cq);
    requester->qp = ibv_create_qp_ex(requester->context, &(struct ibv_qp_init_attr_ex){
        .send_cq = requester->send_cq,
        .recv_cq = requester->recv_cq,
        .cap = { .max_send_wr = 2, .max_send_sge = 2 },
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = requester->pd,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_ATOMIC_WRITE,
    });
    CHECK(requester->qp);
    requester->local.qpn = requester->qp->qp_num;
    move_to(pair->responder.qp, IBV_QPS_RESET);
    connect_endpoint(&pair->responder, requester->local);
    connect_endpoint(requester, pair->responder.local);
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(requester->qp);
    CHECK(qp);
    return qp;
}

static void add_write(const struct pair *pair, struct ibv_qp_ex *qp, uint64_t wr_id)
{
    uint64_t source = (uintptr_t)pair->source->addr;
    struct ibv_sge halves[] = { { source, 8, pair->source->lkey },
                                { source + 8, 8, pair->source->lkey } };
    qp->wr_id = wr_id;
    ibv_wr_rdma_write(qp, pair->target->rkey, (uintptr_t)pair->target->addr);
    ibv_wr_set_sge_list(qp, COUNT(halves), halves);
}

/* To the child it is as if another thread had been building requests. */
CASE(child_forked_while_requests_are_built_is_refused_and_does_not_hang)
{
    struct pair pair = connect_pair(defaults);
    struct ibv_cq_ex *cq;
    struct ibv_qp_ex *qp = extend_requester(&pair, &cq);
    ibv_wr_start(qp);
    pid_t child = fork();
    if (child == 0) {
        ibv_wr_start(qp);
        add_write(&pair, qp, 1);
        _exit(ibv_wr_complete(qp) != EACCES);
    }
    int status;
    WAIT_UNTIL(waitpid(child, &status, WNOHANG) == child);
    CHECK_EQ(status, 0);
    ibv_wr_abort(qp);
}

CASE(built_requests_are_posted_all_or_none)
{
    struct pair pair = connect_pair(defaults);
    struct ibv_cq_ex *cq;
    struct ibv_qp_ex *qp = extend_requester(&pair, &cq);
    ibv_wr_start(qp);
    add_write(&pair, qp, 1);
    ibv_wr_abort(qp);
    ibv_wr_start(qp);
    add_write(&pair, qp, 2);
    CHECK_EQ(ibv_wr_complete(qp), 0);
    ibv_wr_start(qp);
    add_write(&pair, qp, 3);
    add_write(&pair, qp, 4);
    CHECK_EQ(ibv_wr_complete(qp), ENOMEM);
    ibv_wr_start(qp);
    add_write(&pair, qp, 5);
    CHECK_EQ(ibv_wr_complete(qp), 0);

    CHECK_EQ(EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS).wr_id, 2);
    CHECK_EQ(EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS).wr_id, 5);
    CHECK_EQ(memcmp(pair.target->addr, pair.source->addr, 16), 0);
}

static uint64_t device_clock(struct ibv_context *context)
{
    struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
    CHECK_EQ(ibv_query_rt_values_ex(context, &values), 0);
    return values.raw_clock.tv_sec * 1000000000 + values.raw_clock.tv_nsec;
}

CASE(atomic_write_lands_and_its_completion_has_the_time)
{
    struct pair pair = connect_pair(defaults);
    struct ibv_cq_ex *cq;
    struct ibv_qp_ex *qp = extend_requester(&pair, &cq);
    uint64_t before = device_clock(cq->context);
    time_t second_before = time(NULL);
    ibv_wr_start(qp);
    ibv_wr_atomic_write(qp, pair.target->rkey, (uintptr_t)pair.target->addr, "8 bytes!");
    CHECK_EQ(ibv_wr_complete(qp), 0);

    WAIT_UNTIL(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }) == 0);
    CHECK_EQ(cq->status, IBV_WC_SUCCESS);
    CHECK_EQ(ibv_wc_read_opcode(cq), IBV_WC_ATOMIC_WRITE);
    uint64_t stamp = ibv_wc_read_completion_ts(cq);
    CHECK(before < stamp && stamp < device_clock(cq->context));
    uint64_t wallclock = ibv_wc_read_completion_wallclock_ns(cq);
    for (int i = 0; i < 100; i++)
        CHECK_EQ(ibv_wc_read_completion_wallclock_ns(cq), wallclock);
    time_t second = (time_t)(wallclock / 1000000000);
    CHECK(second_before <= second && second <= time(NULL) + 1);
    CHECK_EQ(ibv_next_poll(cq), ENOENT);
    ibv_end_poll(cq);
    CHECK_EQ(memcmp(pair.target->addr, "8 bytes!", 8), 0);
}

/* ibv_wr_flush is newer than the distribution's header. Its function follows that of atomic write. */
typedef void flush_function(struct ibv_qp_ex *, uint32_t rkey, uint64_t address, size_t length,
                            uint8_t placement, uint8_t level);
#define ACCESS_FLUSH_GLOBAL (1 << 8)
#define WC_FLUSH 8

static void post_flush(struct ibv_qp_ex *qp, const struct ibv_mr *region)
{
    flush_function *flush;
    memcpy(&flush, (char *)&qp->wr_atomic_write + sizeof flush, sizeof flush);
    ibv_wr_start(qp);
    flush(qp, region->rkey, (uintptr_t)region->addr, MESSAGE_BYTES, 1, 0);
    CHECK_EQ(ibv_wr_complete(qp), 0);
}

CASE(newest_only_flush_needs_the_right_to_flush)
{
    struct settings settings = defaults;
    settings.qp_access |= ACCESS_FLUSH_GLOBAL;
    struct pair pair = connect_pair(settings);
    struct ibv_cq_ex *cq;
    struct ibv_qp_ex *qp = extend_requester(&pair, &cq);
    post_flush(qp, new_region(pair.responder.pd, ACCESS_FLUSH_GLOBAL));
    CHECK_EQ(EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS).opcode, WC_FLUSH);
    post_flush(qp, pair.target);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_REM_ACCESS_ERR);
}

CASE(on_demand_region_follows_what_is_mapped)
{
    struct pair pair = connect_pair(defaults);
    void *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pair.target = ibv_reg_mr(pair.responder.pd, page, 4096, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
    CHECK(pair.target);
    struct ibv_sge range = { (uintptr_t)page, 4096, pair.target->lkey };
    CHECK_EQ(ibv_advise_mr(pair.responder.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
                           IBV_ADVISE_MR_FLAG_FLUSH, &range, 1), EFAULT);
    CHECK_EQ(mprotect(page, 4096, PROT_READ | PROT_WRITE), 0);
    check_send_arrives(&pair);
}

CASE(drained_qp_holds_new_requests_until_it_resumes)
{
    struct pair pair = connect_pair(defaults);
    struct ibv_qp *qp = pair.requester.qp;
    struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
    CHECK_EQ(ibv_modify_qp(qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
    CHECK(expect_async_event(qp->context, IBV_EVENT_SQ_DRAINED).element.qp == qp);
    post(&pair, request_for(&pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES));
    CHECK(is_empty(pair.requester.send_cq));
    CHECK(is_untouched(pair.target->addr, MESSAGE_BYTES));
    move_to(qp, IBV_QPS_RTS);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS);
}

CASE(srq_grows_and_does_not_shrink_below_its_requests)
{
    struct endpoint endpoint = open_endpoint(defaults);
    struct ibv_srq *srq =
        ibv_create_srq(endpoint.pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 1 } });
    struct ibv_recv_wr request = { 0 }, *bad;
    CHECK(srq);
    CHECK_EQ(ibv_post_srq_recv(srq, &request, &bad), 0);
    CHECK_EQ(ibv_post_srq_recv(srq, &request, &bad), ENOMEM);
    CHECK_EQ(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 2 }, IBV_SRQ_MAX_WR), 0);
    CHECK_EQ(ibv_post_srq_recv(srq, &request, &bad), 0);
    CHECK_EQ(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 1 }, IBV_SRQ_MAX_WR), EINVAL);
}

CASE(parent_domain_shares_the_keys_of_its_pd)
{
    struct pair pair = connect_pair(defaults);
    struct ibv_context *context = pair.responder.context;
    struct ibv_td *td = ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 });
    CHECK(td);
    struct ibv_pd *parent = ibv_alloc_parent_domain(
        context, &(struct ibv_parent_domain_init_attr){ .pd = pair.responder.pd, .td = td });
    CHECK(parent);
    pair.target = new_region(parent, FULL_ACCESS);
    check_send_arrives(&pair);
    CHECK_EQ(ibv_dealloc_pd(parent), EBUSY);
    CHECK_EQ(ibv_dereg_mr(pair.target), 0);
    CHECK_EQ(ibv_dealloc_pd(parent), 0);
    CHECK_EQ(ibv_dealloc_td(td), 0);
}
