/* Messages over the QPs that ids have connected. */
#pragma once

#include "ids.h"

/* Returns the buffer, which has room for a GRH. */
uint8_t *post_buffer(struct ibv_qp *qp);

/* Waits for the completion. `destination` is NULL on a connected QP. */
void send_message(struct ibv_qp *qp, struct rdma_ud_param *destination, uint32_t seed);
void expect_message(struct ibv_qp *qp, const uint8_t *buffer, uint32_t seed);
void check_both_directions(struct ibv_qp *one, struct ibv_qp *other);
struct ibv_qp_attr attributes_of(struct ibv_qp *qp);
