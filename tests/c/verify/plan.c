#include "plan.h"

#include "pattern.h"

/* Ordered so that each QP type supports a prefix. */
static const struct operation operations[] = {
    { "send", IBV_WR_SEND, IBV_WC_SEND, SEND, false },
    { "send with immediate", IBV_WR_SEND_WITH_IMM, IBV_WC_SEND, SEND, true },
    { "write", IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE, WRITE, false },
    { "write with immediate", IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE, WRITE, true },
    { "read", IBV_WR_RDMA_READ, IBV_WC_RDMA_READ, READ, false },
    { "fetch and add", IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD, ATOMIC, false },
    { "compare and swap", IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP, ATOMIC, false },
};

static const struct settings *settings(const struct plan *plan)
{
    return &plan->side->endpoint.settings;
}

static size_t operation_count(const struct plan *plan)
{
    switch (settings(plan)->type) {
    case IBV_QPT_UD:
        return 2;
    case IBV_QPT_UC:
        return 4;
    default:
        return COUNT(operations);
    }
}

static bool is_valid(const struct plan *plan, const struct transfer *transfer)
{
    if (transfer->operation->kind == ATOMIC)
        return transfer->length == 8;
    if (transfer->layout == INLINE &&
        (transfer->operation->kind == READ || transfer->length > MAX_INLINE))
        return false;
    return settings(plan)->type != IBV_QPT_UD || transfer->length <= settings(plan)->mtu;
}

static void run_each_operation(struct plan *plan, uint32_t length, enum layout layout)
{
    for (size_t i = 0; i < operation_count(plan); i++) {
        struct transfer transfer = { &operations[i], layout, length, plan->transfers };
        if (is_valid(plan, &transfer)) {
            plan->transfers++;
            plan->run_batch(plan->side, &transfer, 1);
        }
    }
}

static void run_each_layout(struct plan *plan, uint32_t length)
{
    for (enum layout layout = 0; layout < LAYOUTS; layout++)
        run_each_operation(plan, length, layout);
}

/* Many mixed requests in flight at once, which is where order and retransmission go wrong. */
static void run_burst(struct plan *plan, uint64_t random)
{
    /* Without ACKs nothing holds the sender back, so stay within any socket buffer. */
    int wanted = settings(plan)->type == IBV_QPT_RC ? MAX_BATCH : 8;
    struct transfer batch[MAX_BATCH];
    for (int count = 0; count < wanted;) {
        random = scramble(random);
        const struct operation *operation = &operations[(random & 0xFF) % operation_count(plan)];
        uint32_t length = operation->kind == ATOMIC ? 8 : (random >> 16) % (4 * settings(plan)->mtu);
        batch[count] = (struct transfer){ operation, (random >> 8) % LAYOUTS, length, plan->transfers };
        if (is_valid(plan, &batch[count])) {
            plan->transfers++;
            count++;
        }
    }
    plan->run_batch(plan->side, batch, wanted);
}

size_t arena_capacity(const struct plan *plan)
{
    return plan->large_length + (2 << 20);
}

void run_plan(struct plan *plan)
{
    static const uint32_t lengths[] = { 0, 1, 2, 3, 4, 5, 8, MAX_INLINE - 1, MAX_INLINE };
    static const int around[] = { -4, -3, -1, 0, 1, 4 };

    /* A burst comes first, so that a first PSN near 2^24 wraps with many packets in flight. */
    for (int burst = 0; burst < plan->bursts; burst++)
        run_burst(plan, burst);
    for (size_t i = 0; i < COUNT(lengths); i++)
        run_each_layout(plan, lengths[i]);
    for (uint32_t packets = 1; packets <= 3; packets++) {
        for (size_t i = 0; i < COUNT(around); i++)
            run_each_layout(plan, packets * settings(plan)->mtu + around[i]);
    }
    run_each_layout(plan, plan->large_length);
}
