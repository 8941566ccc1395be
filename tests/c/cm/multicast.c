/* Joining and leaving groups, through librdmacm and through the verbs. */
#include "case.h"
#include "traffic.h"

struct member {
    struct rdma_cm_id *id;
    struct rdma_ud_param group;
};

static struct member join(union address group)
{
    static int tag;
    struct rdma_cm_id *id = new_id(RDMA_PS_UDP);
    CHECK_EQ(bind_to(id, own_address(group.any.sa_family, 0)), 0);
    create_qp(id);
    CHECK_EQ(rdma_join_multicast(id, &group.any, &tag), 0);
    struct rdma_ud_param joined = EXPECT_EVENT(id->channel, MULTICAST_JOIN).fields.param.ud;
    CHECK(joined.private_data == &tag);
    CHECK_EQ(joined.qp_num, 0xFFFFFF);
    return (struct member){ id, joined };
}

static void check_nothing_arrived(struct ibv_qp *qp)
{
    struct ibv_wc completion;
    CHECK_EQ(ibv_poll_cq(qp->recv_cq, 1, &completion), 0);
}

/* The sender is a member, so its own copy shows that the message has been delivered. */
static void send_to_group(struct member *sender, uint32_t seed)
{
    uint8_t *buffer = post_buffer(sender->id->qp);
    send_message(sender->id->qp, &sender->group, seed);
    expect_message(sender->id->qp, buffer, seed);
}

static void check_membership(union address group, union address other_group)
{
    struct member sender = join(group), listener = join(group), outsider = join(other_group);
    uint8_t *buffer = post_buffer(listener.id->qp), *outsiders = post_buffer(outsider.id->qp);
    send_to_group(&sender, 1);
    expect_message(listener.id->qp, buffer, 1);

    post_buffer(listener.id->qp);
    CHECK_EQ(rdma_leave_multicast(listener.id, &group.any), 0);
    send_to_group(&sender, 2);
    send_message(sender.id->qp, &outsider.group, 3);
    expect_message(outsider.id->qp, outsiders, 3);
    check_nothing_arrived(listener.id->qp);
    CHECK_FAILS(rdma_leave_multicast(listener.id, &group.any), EADDRNOTAVAIL);
}

CASE(ipv4_group_reaches_its_members_until_they_leave)
{
    check_membership(parse_address("239.1.2.3", 0), parse_address("239.1.2.4", 0));
}

CASE(ipv6_group_reaches_its_members_until_they_leave)
{
    check_membership(parse_address("ff0e::1:3", 0), parse_address("ff0e::1:4", 0));
}

CASE(attached_qp_gets_one_copy_and_cannot_be_destroyed)
{
    struct member sender = join(parse_address("239.1.2.3", 0));
    const union ibv_gid *gid = &sender.group.ah_attr.grh.dgid;
    struct rdma_cm_id *id = new_id(RDMA_PS_UDP);
    CHECK_EQ(bind_to(id, own_address(AF_INET, 0)), 0);
    create_qp(id);
    CHECK_EQ(ibv_attach_mcast(id->qp, gid, 0), 0);
    CHECK_EQ(ibv_attach_mcast(id->qp, gid, 0), 0);
    CHECK_EQ(ibv_destroy_qp(id->qp), EBUSY);
    uint8_t *buffers[] = { post_buffer(id->qp), post_buffer(id->qp), post_buffer(id->qp) };
    for (int i = 0; i < 2; i++) {
        send_to_group(&sender, i);
        expect_message(id->qp, buffers[i], i);
    }

    CHECK_EQ(ibv_detach_mcast(id->qp, gid, 0), 0);
    CHECK_EQ(ibv_detach_mcast(id->qp, gid, 0), EINVAL);
    send_to_group(&sender, 2);
    send_to_group(&sender, 3);
    check_nothing_arrived(id->qp);
    CHECK_EQ(ibv_destroy_qp(id->qp), 0);
}

CASE(attaching_needs_a_ud_qp_and_a_multicast_gid)
{
    struct member member = join(parse_address("239.1.2.3", 0));
    struct endpoint connected = open_endpoint(defaults);
    CHECK_EQ(ibv_attach_mcast(connected.qp, &member.group.ah_attr.grh.dgid, 0), EINVAL);
    CHECK_EQ(ibv_attach_mcast(member.id->qp, &connected.local.gid, 0), EINVAL);
}
