#include "endpoint.h"

#include <string.h>

#include "rendezvous.h"

struct settings defaults = {
    .device = "rxe-rs",
    .type = IBV_QPT_RC,
    .depth = 64,
    .sges = 1,
    .first_psn = 0x123456,
    .qp_access = REMOTE_ACCESS,
    .timeout = 17, /* Half a second, so that a busy machine does not use up the retries. */
    .retry_count = 7,
    .rnr_retry = 7,
    .reads_in_flight = 4,
};

struct ibv_context *open_device(const char *name)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices);
    for (struct ibv_device **device = devices; *device; device++) {
        if (strcmp(ibv_get_device_name(*device), name) == 0) {
            struct ibv_context *context = ibv_open_device(*device);
            CHECK(context);
            ibv_free_device_list(devices);
            return context;
        }
    }
    FAIL("no device is named %s", name);
}

static void create_queues(struct endpoint *endpoint)
{
    const struct settings *settings = &endpoint->settings;
    struct ibv_context *context = endpoint->context;
    endpoint->channel = ibv_create_comp_channel(context);
    CHECK(endpoint->channel);
    endpoint->send_cq = ibv_create_cq(context, 4 * settings->depth, NULL, endpoint->channel, 0);
    endpoint->recv_cq = ibv_create_cq(context, 4 * settings->depth, NULL, endpoint->channel, 0);
    CHECK(endpoint->send_cq && endpoint->recv_cq);
    if (settings->use_srq) {
        struct ibv_srq_init_attr srq = {
            .attr = { .max_wr = settings->depth, .max_sge = settings->sges },
        };
        endpoint->srq = ibv_create_srq(endpoint->pd, &srq);
        CHECK(endpoint->srq);
    }
    struct ibv_qp_init_attr qp = {
        .qp_type = settings->type,
        .send_cq = endpoint->send_cq,
        .recv_cq = endpoint->recv_cq,
        .srq = endpoint->srq,
        .cap = {
            .max_send_wr = settings->depth,
            .max_recv_wr = settings->depth,
            .max_send_sge = settings->sges,
            .max_recv_sge = settings->sges,
            .max_inline_data = settings->inline_bytes,
        },
    };
    endpoint->qp = ibv_create_qp(endpoint->pd, &qp);
    CHECK(endpoint->qp);
    endpoint->granted = qp.cap;
}

struct endpoint open_endpoint(struct settings settings)
{
    struct endpoint endpoint = { .settings = settings, .context = open_device(settings.device) };
    struct ibv_port_attr port;
    CHECK_EQ(ibv_query_port(endpoint.context, PORT, &port), 0);
    if (!settings.mtu)
        endpoint.settings.mtu = 128 << port.active_mtu;
    endpoint.pd = ibv_alloc_pd(endpoint.context);
    CHECK(endpoint.pd);
    create_queues(&endpoint);
    CHECK_EQ(ibv_query_gid(endpoint.context, PORT, settings.gid_index, &endpoint.local.gid), 0);
    endpoint.local.qpn = endpoint.qp->qp_num;
    endpoint.local.first_psn = settings.first_psn;
    return endpoint;
}

void move_to_init(struct endpoint *endpoint)
{
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_INIT,
        .port_num = PORT,
        .qkey = QKEY,
        .qp_access_flags = endpoint->settings.qp_access,
    };
    int extra = endpoint->settings.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    CHECK_EQ(ibv_modify_qp(endpoint->qp, &attributes, INIT_MASK | extra), 0);
}

struct ibv_qp_attr rtr_attributes(const struct endpoint *endpoint, struct qp_address remote)
{
    const struct settings *settings = &endpoint->settings;
    return (struct ibv_qp_attr){
        .qp_state = IBV_QPS_RTR,
        .path_mtu = __builtin_ctz(settings->mtu / 128),
        .dest_qp_num = remote.qpn,
        .rq_psn = remote.first_psn,
        .max_dest_rd_atomic = settings->reads_in_flight,
        .min_rnr_timer = 12,
        .ah_attr = {
            .is_global = 1,
            .port_num = PORT,
            .grh = { .dgid = remote.gid, .sgid_index = settings->gid_index, .hop_limit = 64 },
        },
    };
}

void connect_endpoint(struct endpoint *endpoint, struct qp_address remote)
{
    const struct settings *settings = &endpoint->settings;
    struct ibv_qp_attr rtr = rtr_attributes(endpoint, remote);
    struct ibv_qp_attr rts = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = settings->first_psn,
        .timeout = settings->timeout,
        .retry_cnt = settings->retry_count,
        .rnr_retry = settings->rnr_retry,
        .max_rd_atomic = settings->reads_in_flight,
    };
    int rtr_mask = RTR_MASK, rts_mask = IBV_QP_STATE | IBV_QP_SQ_PSN;
    if (settings->type == IBV_QPT_RC) {
        rtr_mask = RC_RTR_MASK;
        rts_mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    } else if (settings->type == IBV_QPT_UD) {
        rtr_mask = IBV_QP_STATE;
        endpoint->ah = ibv_create_ah(endpoint->pd, &rtr.ah_attr);
        CHECK(endpoint->ah);
    }
    move_to_init(endpoint);
    CHECK_EQ(ibv_modify_qp(endpoint->qp, &rtr, rtr_mask), 0);
    CHECK_EQ(ibv_modify_qp(endpoint->qp, &rts, rts_mask), 0);
    endpoint->remote = remote;
}

void connect_through(struct endpoint *endpoint, int peer)
{
    struct qp_address remote;
    swap_with_peer(peer, &endpoint->local, &remote, sizeof remote);
    connect_endpoint(endpoint, remote);
    meet_peer(peer);
}

void close_endpoint(struct endpoint *endpoint)
{
    if (endpoint->qp)
        CHECK_EQ(ibv_destroy_qp(endpoint->qp), 0);
    if (endpoint->ah)
        CHECK_EQ(ibv_destroy_ah(endpoint->ah), 0);
    if (endpoint->srq)
        CHECK_EQ(ibv_destroy_srq(endpoint->srq), 0);
    if (endpoint->send_cq)
        CHECK_EQ(ibv_destroy_cq(endpoint->send_cq), 0);
    if (endpoint->recv_cq)
        CHECK_EQ(ibv_destroy_cq(endpoint->recv_cq), 0);
    CHECK_EQ(ibv_destroy_comp_channel(endpoint->channel), 0);
    CHECK_EQ(ibv_dealloc_pd(endpoint->pd), 0);
    CHECK_EQ(ibv_close_device(endpoint->context), 0);
}

int post_receive_request(const struct endpoint *endpoint, struct ibv_recv_wr *request)
{
    struct ibv_recv_wr *refused;
    return endpoint->srq ? ibv_post_srq_recv(endpoint->srq, request, &refused)
                         : ibv_post_recv(endpoint->qp, request, &refused);
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
    struct ibv_wc completion;
    int polled;
    WAIT_UNTIL((polled = ibv_poll_cq(cq, 1, &completion)) != 0);
    CHECK_EQ(polled, 1);
    return completion;
}

struct ibv_wc expect_completion_at(const char *file, int line, struct ibv_cq *cq,
                                   enum ibv_wc_status status)
{
    struct ibv_wc completion = next_completion(cq);
    if (completion.status != status)
        fail_at(file, line, "the completion says \"%s\", not \"%s\"",
                ibv_wc_status_str(completion.status), ibv_wc_status_str(status));
    return completion;
}
