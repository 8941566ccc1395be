#include "datagram.h"

#include <netinet/in.h>
#include <netinet/ip.h>
#include <string.h>

void check_sender(const struct endpoint *endpoint, const struct ibv_wc *completion,
                  const struct ibv_grh *grh)
{
    const uint8_t *source = endpoint->remote.gid.raw, *destination = endpoint->local.gid.raw;
    CHECK(completion->wc_flags & IBV_WC_GRH);
    CHECK_EQ(completion->src_qp, endpoint->remote.qpn);
    if (IN6_IS_ADDR_V4MAPPED(destination)) {
        /* An IPv4 header takes the end of the GRH's space. */
        struct iphdr header;
        memcpy(&header, (const uint8_t *)grh + GRH_BYTES - sizeof header, sizeof header);
        CHECK_EQ(header.version, 4);
        CHECK_EQ(header.protocol, IPPROTO_UDP);
        CHECK_EQ(memcmp(&header.saddr, source + 12, 4), 0);
        CHECK_EQ(memcmp(&header.daddr, destination + 12, 4), 0);
    } else {
        CHECK_EQ(ntohl(grh->version_tclass_flow) >> 28, 6);
        CHECK_EQ(grh->next_hdr, IPPROTO_UDP);
        CHECK_EQ(memcmp(grh->sgid.raw, source, 16), 0);
        CHECK_EQ(memcmp(grh->dgid.raw, destination, 16), 0);
    }
}

void reply_to_sender(const struct endpoint *endpoint, struct ibv_wc *completion,
                     struct ibv_grh *grh)
{
    struct ibv_ah *ah = ibv_create_ah_from_wc(endpoint->pd, completion, grh, PORT);
    CHECK(ah);
    struct ibv_send_wr *refused, request = {
        .opcode = IBV_WR_SEND,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.ud = { .ah = ah, .remote_qpn = completion->src_qp, .remote_qkey = QKEY },
    };
    CHECK_EQ(ibv_post_send(endpoint->qp, &request, &refused), 0);
    EXPECT_COMPLETION(endpoint->send_cq, IBV_WC_SUCCESS);
    CHECK_EQ(ibv_destroy_ah(ah), 0);
}

/* The reply's GRH goes to the arena's far end, which no batch reaches. */
static size_t reply_offset(const struct arena *arena)
{
    return (arena->capacity - GRH_BYTES) & ~(size_t)7;
}

void prepare_for_reply(struct side *side)
{
    const struct arena *arena = &side->arena;
    struct ibv_sge sge = { arena->iova + reply_offset(arena), GRH_BYTES, arena->mr->lkey };
    struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = 1 };
    CHECK_EQ(post_receive_request(&side->endpoint, &request), 0);
}

void expect_reply(const struct side *side)
{
    struct ibv_wc completion = EXPECT_COMPLETION(side->endpoint.recv_cq, IBV_WC_SUCCESS);
    CHECK_EQ(completion.byte_len, GRH_BYTES);
    struct ibv_grh grh;
    memcpy(&grh, side->arena.memory + reply_offset(&side->arena), sizeof grh);
    check_sender(&side->endpoint, &completion, &grh);
}
