#include "session.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "pattern.h"

void open_session(struct session *session, struct rdma_cm_id *id)
{
    static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
    *session = (struct session){ .id = id, .channel = ibv_create_comp_channel(id->verbs) };
    CHECK(session->channel);
    session->cq = ibv_create_cq(id->verbs, 64, NULL, session->channel, 0);
    session->memory = calloc(1, sizeof *session->memory);
    session->region = ibv_reg_mr(id->pd, session->memory, sizeof *session->memory, FULL_ACCESS);
    CHECK(session->cq && session->region);
    session->ours = (struct card){ (uintptr_t)session->memory->window, session->region->rkey, { 0 } };
    for (enum kind kind = RC; kind < KINDS; kind++) {
        struct ibv_qp_init_attr init = {
            .send_cq = session->cq, .recv_cq = session->cq, .qp_type = types[kind], .sq_sig_all = 1,
            .cap = { SLOTS_OF_A_KIND, SLOTS_OF_A_KIND, 1, 1, 0 },
        };
        struct ibv_qp_attr first = { .qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = QKEY };
        if (kind == RC)
            CHECK_EQ(rdma_create_qp(id, NULL, &init), 0);
        struct ibv_qp *qp = session->qps[kind] = kind == RC ? id->qp : ibv_create_qp(id->pd, &init);
        CHECK(qp);
        if (kind != RC)
            CHECK_EQ(ibv_modify_qp(qp, &first, INIT_MASK | (kind == UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)), 0);
        session->ours.qpns[kind] = qp->qp_num;
        for (int slot = 0; slot < SLOTS_OF_A_KIND; slot++)
            offer_slot(session, kind * SLOTS_OF_A_KIND + slot);
    }
}

struct rdma_conn_param terms_of(const struct session *session)
{
    return parameters(&session->ours, sizeof session->ours);
}

void connect_unreliable_qps(struct session *session)
{
    struct ibv_qp_attr path;
    struct ibv_qp_init_attr init;
    CHECK_EQ(ibv_query_qp(session->qps[RC], &path, IBV_QP_AV | IBV_QP_PATH_MTU, &init), 0);
    path.dest_qp_num = session->theirs.qpns[UC];
    for (enum kind kind = UC; kind < KINDS; kind++) {
        path.qp_state = IBV_QPS_RTR;
        CHECK_EQ(ibv_modify_qp(session->qps[kind], &path, kind == UC ? RTR_MASK : IBV_QP_STATE), 0);
        path.qp_state = IBV_QPS_RTS;
        CHECK_EQ(ibv_modify_qp(session->qps[kind], &path, IBV_QP_STATE | IBV_QP_SQ_PSN), 0);
    }
    session->ah = ibv_create_ah(session->id->pd, &path.ah_attr);
    CHECK(session->ah);
}

void close_session(struct session *session)
{
    CHECK_EQ(ibv_destroy_qp(session->qps[UC]) | ibv_destroy_qp(session->qps[UD]), 0);
    rdma_destroy_qp(session->id);
    CHECK(!session->ah || ibv_destroy_ah(session->ah) == 0);
    CHECK_EQ(ibv_dereg_mr(session->region) | ibv_destroy_cq(session->cq), 0);
    CHECK_EQ(ibv_destroy_comp_channel(session->channel), 0);
    CHECK_EQ(rdma_destroy_id(session->id), 0);
    free(session->memory);
}

void offer_slot(const struct session *session, int slot)
{
    struct ibv_sge entry = { (uintptr_t)session->memory->slots[slot], SLOT_BYTES, session->region->lkey };
    struct ibv_recv_wr *refused, request = { .wr_id = slot, .sg_list = &entry, .num_sge = 1 };
    CHECK_EQ(ibv_post_recv(session->qps[slot / SLOTS_OF_A_KIND], &request, &refused), 0);
}

void post(const struct session *session, enum kind kind, enum ibv_wr_opcode opcode, uint64_t id,
          const void *bytes, uint32_t length)
{
    struct ibv_sge entry = { (uintptr_t)bytes, length, session->region->lkey };
    struct ibv_send_wr *refused, request = {
        .wr_id = id, .sg_list = &entry, .num_sge = 1, .opcode = opcode,
        .wr.rdma = { session->theirs.window, session->theirs.rkey },
    };
    if (kind == UD) {
        request.wr.ud.ah = session->ah;
        request.wr.ud.remote_qpn = session->theirs.qpns[UD];
        request.wr.ud.remote_qkey = QKEY;
    }
    CHECK_EQ(ibv_post_send(session->qps[kind], &request, &refused), 0);
}

enum outcome await_completion(struct session *session, int milliseconds, struct ibv_wc *completion)
{
    for (;;) {
        CHECK_EQ(ibv_req_notify_cq(session->cq, 0), 0);
        if (ibv_poll_cq(session->cq, 1, completion) == 1)
            break;
        /* Any CM event is the end of the connection. */
        struct pollfd fds[] = { { session->channel->fd, POLLIN, 0 }, { session->id->channel->fd, POLLIN, 0 } };
        if (poll(fds, COUNT(fds), milliseconds) == 0)
            return TIMED_OUT;
        if (fds[1].revents)
            return BROKEN;
        struct ibv_cq *cq;
        void *context;
        CHECK_EQ(ibv_get_cq_event(session->channel, &cq, &context), 0);
        ibv_ack_cq_events(cq, 1);
    }
    /* Loss, a stop or a death can cause only these. */
    if (completion->status == IBV_WC_RETRY_EXC_ERR || completion->status == IBV_WC_WR_FLUSH_ERR)
        return BROKEN;
    CHECK_EQ(completion->status, IBV_WC_SUCCESS);
    return COMPLETED;
}

const struct heading *check_arrival(struct session *session, const struct ibv_wc *completion)
{
    enum kind kind = completion->wr_id / SLOTS_OF_A_KIND;
    size_t offset = kind == UD ? GRH_BYTES : 0;
    const struct heading *heading = (void *)(session->memory->slots[completion->wr_id] + offset);
    uint8_t expected[SLOT_BYTES];
    CHECK_EQ(completion->byte_len, offset + sizeof *heading + heading->length);
    fill_pattern(expected, heading->length, heading->seed);
    CHECK_EQ(memcmp(heading + 1, expected, heading->length), 0);
    if (kind == RC)
        CHECK_EQ(heading->seed, session->next_rc_seed++);
    return heading;
}
