/* One end of a connection that has an RC, a UC and a UD QP, and checks every message. */
#pragma once

#include "cm/ids.h"

enum kind { RC, UC, UD, KINDS };

#define SLOTS_OF_A_KIND 4
#define SLOT_BYTES 20000
#define WINDOW_BYTES 100000

/* What each end tells the other as private data. */
struct card {
    uint64_t window;
    uint32_t rkey, qpns[KINDS];
};

struct memory {
    uint8_t slots[KINDS * SLOTS_OF_A_KIND][SLOT_BYTES];
    uint8_t outgoing[WINDOW_BYTES], window[WINDOW_BYTES];
};

/* A message starts with it, and goes on with the pattern of its seed. */
struct heading {
    uint32_t seed, length;
};

struct session {
    struct rdma_cm_id *id;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qps[KINDS];
    struct ibv_ah *ah;
    struct ibv_mr *region;
    struct memory *memory;
    struct card ours, theirs;
    /* RC messages must come once each, and in order. */
    uint32_t next_rc_seed;
};

void open_session(struct session *session, struct rdma_cm_id *id);
struct rdma_conn_param terms_of(const struct session *session);

/* Once RC is connected, and the peer's card is known. */
void connect_unreliable_qps(struct session *session);
void close_session(struct session *session);

void offer_slot(const struct session *session, int slot);
void post(const struct session *session, enum kind kind, enum ibv_wr_opcode opcode, uint64_t id,
          const void *bytes, uint32_t length);

enum outcome { COMPLETED, TIMED_OUT, BROKEN };
enum outcome await_completion(struct session *session, int milliseconds, struct ibv_wc *completion);

/* Ends the program if a byte is wrong. */
const struct heading *check_arrival(struct session *session, const struct ibv_wc *completion);
