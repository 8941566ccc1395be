/* RC QPs that share a CQ and a buffer, and a stream of writes on one of them. */
#pragma once

#include "endpoint.h"
#include "load.h"

struct station {
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    union ibv_gid gid;
};

struct target {
    uint64_t address;
    uint64_t rkey;
};

struct station open_station(struct ibv_context *context, void *buffer, size_t length,
                            uint32_t depth);
struct target target_in(const struct station *station, size_t offset);

/* Leaves the QP in RESET. */
struct endpoint add_qp(const struct station *station, uint32_t depth);

void write_once(const struct station *station, struct ibv_qp *qp, struct target target);

/* Writes from now on, and counts from `start`. An error completion ends the program. */
double writes_per_second(const struct station *station, struct ibv_qp *qp, struct target target,
                         const struct load *load, double start);
