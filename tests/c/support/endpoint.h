/* One open device with one QP, and the steps that connect it. */
#pragma once

#include <infiniband/verbs.h>

#include "check.h"

#define PORT 1
#define QKEY 0x51DE
#define GRH_BYTES 40
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)
#define INIT_MASK (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define RTR_MASK (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RC_RTR_MASK (RTR_MASK | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)

struct settings {
    const char *device;
    int gid_index;
    enum ibv_qp_type type;
    bool use_srq;
    uint32_t depth, sges, inline_bytes;
    uint32_t mtu; /* In bytes; 0 takes the port's active MTU. */
    uint32_t first_psn;
    int qp_access;
    uint8_t timeout, retry_count, rnr_retry, reads_in_flight;
};

/* The program's command line may change these before it opens an endpoint. */
extern struct settings defaults;

struct qp_address {
    union ibv_gid gid;
    uint32_t qpn, first_psn;
};

struct endpoint {
    struct settings settings;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_cq, *recv_cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    struct ibv_qp_cap granted;
    struct ibv_ah *ah; /* UD only. */
    struct qp_address local, remote;
};

struct ibv_context *open_device(const char *name);

/* Leaves the QP in RESET. */
struct endpoint open_endpoint(struct settings settings);
void move_to_init(struct endpoint *endpoint);
struct ibv_qp_attr rtr_attributes(const struct endpoint *endpoint, struct qp_address remote);

/* Takes the QP from RESET to RTS. */
void connect_endpoint(struct endpoint *endpoint, struct qp_address remote);

/* Connects to the endpoint of the process at the other end of a stream socket. */
void connect_through(struct endpoint *endpoint, int peer);

/* Its MRs must be gone. Skips a QP or CQ that the caller has destroyed and set to NULL. */
void close_endpoint(struct endpoint *endpoint);

int post_receive_request(const struct endpoint *endpoint, struct ibv_recv_wr *request);
struct ibv_wc next_completion(struct ibv_cq *cq);

#define EXPECT_COMPLETION(cq, status) expect_completion_at(__FILE__, __LINE__, cq, status)
struct ibv_wc expect_completion_at(const char *file, int line, struct ibv_cq *cq,
                                   enum ibv_wc_status status);
