#include "traffic.h"

#include <stdlib.h>
#include <string.h>

#include "pattern.h"

static struct ibv_mr *new_region(struct ibv_pd *pd)
{
    size_t length = GRH_BYTES + MESSAGE_BYTES;
    struct ibv_mr *region = ibv_reg_mr(pd, calloc(1, length), length, IBV_ACCESS_LOCAL_WRITE);
    CHECK(region);
    return region;
}

uint8_t *post_buffer(struct ibv_qp *qp)
{
    struct ibv_mr *region = new_region(qp->pd);
    struct ibv_sge entry = { (uintptr_t)region->addr, region->length, region->lkey };
    struct ibv_recv_wr request = { .sg_list = &entry, .num_sge = 1 }, *refused;
    CHECK_EQ(ibv_post_recv(qp, &request, &refused), 0);
    return region->addr;
}

void send_message(struct ibv_qp *qp, struct rdma_ud_param *destination, uint32_t seed)
{
    struct ibv_mr *region = new_region(qp->pd);
    fill_pattern(region->addr, MESSAGE_BYTES, seed);
    struct ibv_sge entry = { (uintptr_t)region->addr, MESSAGE_BYTES, region->lkey };
    struct ibv_send_wr *refused, request = {
        .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
    };
    if (destination) {
        request.wr.ud.ah = ibv_create_ah(qp->pd, &destination->ah_attr);
        CHECK(request.wr.ud.ah);
        request.wr.ud.remote_qpn = destination->qp_num;
        request.wr.ud.remote_qkey = destination->qkey;
    }
    CHECK_EQ(ibv_post_send(qp, &request, &refused), 0);
    EXPECT_COMPLETION(qp->send_cq, IBV_WC_SUCCESS);
}

void expect_message(struct ibv_qp *qp, const uint8_t *buffer, uint32_t seed)
{
    size_t offset = qp->qp_type == IBV_QPT_UD ? GRH_BYTES : 0;
    uint8_t expected[MESSAGE_BYTES];
    fill_pattern(expected, sizeof expected, seed);
    CHECK_EQ(EXPECT_COMPLETION(qp->recv_cq, IBV_WC_SUCCESS).byte_len, offset + MESSAGE_BYTES);
    CHECK_EQ(memcmp(buffer + offset, expected, sizeof expected), 0);
}

void check_both_directions(struct ibv_qp *one, struct ibv_qp *other)
{
    uint8_t *ones = post_buffer(one), *others = post_buffer(other);
    send_message(one, NULL, 1);
    expect_message(other, others, 1);
    send_message(other, NULL, 2);
    expect_message(one, ones, 2);
}

struct ibv_qp_attr attributes_of(struct ibv_qp *qp)
{
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr initial;
    int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_TIMEOUT | IBV_QP_DEST_QPN;
    CHECK_EQ(ibv_query_qp(qp, &attributes, mask, &initial), 0);
    return attributes;
}
