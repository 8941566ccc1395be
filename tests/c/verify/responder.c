/* The side that the transfers reach. It makes no verbs call while the requester works. */
#include <endian.h>

#include "datagram.h"
#include "rendezvous.h"

static void post_receive(struct side *side, const struct transfer *transfer,
                         const struct buffer *buffer)
{
    struct ibv_sge sges[MAX_SGES];
    list_sges(sges, buffer, side->arena.iova, side->arena.mr->lkey);
    struct ibv_recv_wr request = {
        .wr_id = transfer->seed,
        .sg_list = sges,
        .num_sge = buffer->count,
    };
    CHECK_EQ(post_receive_request(&side->endpoint, &request), 0);
}

static size_t headroom(const struct side *side)
{
    return side->endpoint.ah ? GRH_BYTES : 0;
}

static struct buffer prepare_for_send(struct side *side, const struct transfer *transfer)
{
    /* An exact fit must be enough, and spare room must not receive the pad bytes. */
    size_t spare = transfer->layout == CONTIGUOUS ? 0 : 7;
    int pieces = transfer->layout == SCATTERED ? MAX_SGES : 1;
    struct buffer buffer =
        take_buffer(&side->arena, headroom(side) + transfer->length + spare, pieces);
    post_receive(side, transfer, &buffer);
    return buffer;
}

static struct buffer prepare_buffer(struct side *side, const struct transfer *transfer)
{
    struct arena *arena = &side->arena;
    if (transfer->operation->kind == SEND)
        return prepare_for_send(side, transfer);
    if (transfer->operation->kind == ATOMIC) {
        struct buffer word = take_word(arena);
        struct atomic_values values = atomic_values(transfer);
        scatter(arena->memory, &word, &values.before, sizeof values.before);
        scatter(arena->expected, &word, &values.after, sizeof values.after);
        return word;
    }
    struct buffer buffer = take_buffer(arena, transfer->length, 1);
    place_data(arena->expected, &buffer, transfer, NULL, 0);
    if (transfer->operation->kind == READ)
        place_data(arena->memory, &buffer, transfer, NULL, 0);
    if (transfer->operation->immediate)
        post_receive(side, transfer, &(struct buffer){ .count = 0 });
    return buffer;
}

static void check_receive(struct side *side, const struct transfer *transfer,
                          const struct buffer *buffer, bool last)
{
    const struct operation *operation = transfer->operation;
    struct ibv_wc completion = EXPECT_COMPLETION(side->endpoint.recv_cq, IBV_WC_SUCCESS);
    CHECK_EQ(completion.wr_id, transfer->seed);
    CHECK_EQ(completion.qp_num, side->endpoint.local.qpn);
    CHECK_EQ(completion.opcode, operation->kind == SEND ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    CHECK_EQ(completion.byte_len, headroom(side) + transfer->length);
    CHECK_EQ(!!(completion.wc_flags & IBV_WC_WITH_IMM), operation->immediate);
    if (operation->immediate)
        CHECK_EQ(be32toh(completion.imm_data), ~transfer->seed);
    if (operation->kind != SEND)
        return;

    struct ibv_grh grh = { 0 };
    gather(&grh, headroom(side), side->arena.memory, buffer);
    place_data(side->arena.expected, buffer, transfer, &grh, headroom(side));
    if (side->endpoint.ah) {
        check_sender(&side->endpoint, &completion, &grh);
        if (last)
            reply_to_sender(&side->endpoint, &completion, &grh);
    }
}

void respond_to_batch(struct side *side, const struct transfer *batch, int count)
{
    struct arena *arena = &side->arena;
    struct buffer buffers[MAX_BATCH];
    struct remote_buffer targets[MAX_BATCH], none[MAX_BATCH];
    clear_arena(arena);
    for (int i = 0; i < count; i++) {
        describe_transfer(&batch[i], i, count);
        buffers[i] = prepare_buffer(side, &batch[i]);
        targets[i].address = arena->iova + buffers[i].pieces[0].offset;
        targets[i].rkey = arena->mr->rkey;
    }
    swap_with_peer(side->peer, targets, none, count * sizeof *targets);
    meet_peer(side->peer);

    bool ends_with_completion = false;
    for (int i = 0; i < count; i++) {
        describe_transfer(&batch[i], i, count);
        ends_with_completion = batch[i].operation->kind == SEND || batch[i].operation->immediate;
        if (ends_with_completion)
            check_receive(side, &batch[i], &buffers[i], i == count - 1);
    }
    if (ends_with_completion)
        check_expected_image(arena);
    else
        wait_for_expected_image(arena);
}
