/* The side that posts the transfers. */
#include <endian.h>
#include <string.h>

#include "datagram.h"
#include "rendezvous.h"

static struct buffer prepare_buffer(struct arena *arena, const struct transfer *transfer)
{
    if (transfer->operation->kind == ATOMIC) {
        struct buffer word = take_word(arena);
        uint64_t before = atomic_values(transfer).before;
        scatter(arena->expected, &word, &before, sizeof before);
        return word;
    }
    static const int pieces[] = { [CONTIGUOUS] = 1, [SCATTERED] = MAX_SGES, [INLINE] = 3 };
    struct buffer buffer = take_buffer(arena, transfer->length, pieces[transfer->layout]);
    if (transfer->operation->kind != READ)
        place_data(arena->memory, &buffer, transfer, NULL, 0);
    place_data(arena->expected, &buffer, transfer, NULL, 0);
    return buffer;
}

static void address_request(struct ibv_send_wr *request, const struct endpoint *endpoint,
                            const struct transfer *transfer, struct remote_buffer target)
{
    if (endpoint->ah) {
        request->wr.ud.ah = endpoint->ah;
        request->wr.ud.remote_qpn = endpoint->remote.qpn;
        request->wr.ud.remote_qkey = QKEY;
    } else if (transfer->operation->kind == ATOMIC) {
        struct atomic_values values = atomic_values(transfer);
        request->wr.atomic.remote_addr = target.address;
        request->wr.atomic.rkey = target.rkey;
        request->wr.atomic.compare_add = values.compare_add;
        request->wr.atomic.swap = values.swap;
    } else if (transfer->operation->kind != SEND && transfer->length > 0) {
        request->wr.rdma.remote_addr = target.address;
        request->wr.rdma.rkey = target.rkey;
    }
}

static void post(struct side *side, const struct transfer *transfer, const struct buffer *buffer,
                 struct remote_buffer target)
{
    struct arena *arena = &side->arena;
    bool is_inline = transfer->layout == INLINE && transfer->operation->kind != ATOMIC;
    struct ibv_sge sges[MAX_SGES];
    if (is_inline)
        list_sges(sges, buffer, (uintptr_t)arena->memory, 0xBAD);
    else
        list_sges(sges, buffer, arena->iova, arena->mr->lkey);

    /* Real programs leave garbage in the fields that the request does not use. */
    struct ibv_send_wr request, *refused;
    memset(&request, 0xA5, sizeof request);
    request.wr_id = transfer->seed;
    request.next = NULL;
    request.sg_list = sges;
    request.num_sge = buffer->count;
    request.opcode = transfer->operation->opcode;
    request.send_flags = IBV_SEND_SIGNALED | (is_inline ? IBV_SEND_INLINE : 0);
    if (transfer->operation->immediate)
        request.imm_data = htobe32(~transfer->seed);
    address_request(&request, &side->endpoint, transfer, target);
    CHECK_EQ(ibv_post_send(side->endpoint.qp, &request, &refused), 0);

    if (is_inline) {
        /* Inline data belongs to the caller again as soon as the post returns. */
        static const uint8_t zeros[MAX_INLINE];
        scatter(arena->memory, buffer, zeros, transfer->length);
        scatter(arena->expected, buffer, zeros, transfer->length);
    }
}

static void check_completion(const struct endpoint *endpoint, const struct transfer *transfer)
{
    struct ibv_wc completion = EXPECT_COMPLETION(endpoint->send_cq, IBV_WC_SUCCESS);
    CHECK_EQ(completion.wr_id, transfer->seed);
    CHECK_EQ(completion.opcode, transfer->operation->completes_as);
    CHECK_EQ(completion.qp_num, endpoint->local.qpn);
    if (transfer->operation->kind == READ || transfer->operation->kind == ATOMIC)
        CHECK_EQ(completion.byte_len, transfer->length);
}

void request_batch(struct side *side, const struct transfer *batch, int count)
{
    struct buffer buffers[MAX_BATCH];
    clear_arena(&side->arena);
    for (int i = 0; i < count; i++)
        buffers[i] = prepare_buffer(&side->arena, &batch[i]);
    if (side->endpoint.ah)
        prepare_for_reply(side);

    struct remote_buffer none[MAX_BATCH] = { 0 }, targets[MAX_BATCH];
    swap_with_peer(side->peer, none, targets, count * sizeof *targets);
    for (int i = 0; i < count; i++) {
        describe_transfer(&batch[i], i, count);
        post(side, &batch[i], &buffers[i], targets[i]);
    }
    for (int i = 0; i < count; i++) {
        describe_transfer(&batch[i], i, count);
        check_completion(&side->endpoint, &batch[i]);
    }
    check_expected_image(&side->arena);
    meet_peer(side->peer);
    if (side->endpoint.ah)
        expect_reply(side);
}
