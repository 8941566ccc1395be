#include "writer.h"

/* perftest's: about 67 ms. */
#define ACK_TIMEOUT 14
/* As in perftest, only messages up to this size share a completion. */
#define MODERATED_BYTES 8192

struct station open_station(struct ibv_context *context, void *buffer, size_t length,
                            uint32_t depth)
{
    struct station station = {
        .pd = ibv_alloc_pd(context),
        .cq = ibv_create_cq(context, depth, NULL, NULL, 0),
    };
    CHECK(station.pd && station.cq);
    station.mr = ibv_reg_mr(station.pd, buffer, length, FULL_ACCESS);
    CHECK(station.mr);
    CHECK_EQ(ibv_query_gid(context, PORT, defaults.gid_index, &station.gid), 0);
    return station;
}

struct target target_in(const struct station *station, size_t offset)
{
    return (struct target){ (uintptr_t)station->mr->addr + offset, station->mr->rkey };
}

struct endpoint add_qp(const struct station *station, uint32_t depth)
{
    struct ibv_qp_init_attr attributes = {
        .qp_type = IBV_QPT_RC,
        .send_cq = station->cq,
        .recv_cq = station->cq,
        .cap = { .max_send_wr = depth, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
    };
    struct endpoint endpoint = {
        .settings = defaults,
        .qp = ibv_create_qp(station->pd, &attributes),
    };
    CHECK(endpoint.qp);
    endpoint.settings.mtu = 4096;
    endpoint.settings.timeout = ACK_TIMEOUT;
    endpoint.local = (struct qp_address){ station->gid, endpoint.qp->qp_num, defaults.first_psn };
    return endpoint;
}

static void post_write(const struct station *station, struct ibv_qp *qp, struct target target,
                       uint32_t length, bool signaled)
{
    struct ibv_sge source = { (uintptr_t)station->mr->addr, length, station->mr->lkey };
    struct ibv_send_wr *refused, request = {
        .sg_list = &source,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = signaled ? IBV_SEND_SIGNALED : 0,
        .wr.rdma = { target.address, target.rkey },
    };
    CHECK_EQ(ibv_post_send(qp, &request, &refused), 0);
}

static void await_success(struct ibv_cq *cq, bool shares_cpu)
{
    struct ibv_wc completion;
    int polled;
    while ((polled = ibv_poll_cq(cq, 1, &completion)) == 0)
        if (shares_cpu)
            sched_yield();
    CHECK_EQ(polled, 1);
    if (completion.status != IBV_WC_SUCCESS)
        FAIL("a write ended with \"%s\"", ibv_wc_status_str(completion.status));
}

void write_once(const struct station *station, struct ibv_qp *qp, struct target target)
{
    post_write(station, qp, target, 1, true);
    await_success(station->cq, false);
}

double writes_per_second(const struct station *station, struct ibv_qp *qp, struct target target,
                         const struct load *load, double start)
{
    uint32_t group = load->message <= MODERATED_BYTES ? (load->depth + 3) / 4 : 1;
    uint64_t in_flight = 0, counted = 0;
    double now = seconds_now(), end = start + load->seconds;
    /* The queue drains at the end, so that a stalled QP shows its error. */
    while (now < end || in_flight) {
        for (; now < end && in_flight + group <= load->depth; in_flight += group)
            for (uint32_t nth = 1; nth <= group; nth++)
                post_write(station, qp, target, load->message, nth == group);
        await_success(station->cq, load->shares_cpu);
        in_flight -= group;
        now = seconds_now();
        if (now >= start && now < end)
            counted += group;
    }
    return (double)counted / load->seconds;
}
