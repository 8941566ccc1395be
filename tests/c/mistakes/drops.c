/* Mistakes that a NIC does not report: the send succeeds, and nothing arrives. */
#include "mistake.h"

static void vanishes(const struct pair *pair, struct request request, const char *counter)
{
    fails_with(pair, request, IBV_WC_SUCCESS);
    WAIT_UNTIL(read_counter(counter) == 1);
    CHECK(is_empty(pair->responder.recv_cq));
    CHECK(is_untouched(pair->target->addr, REGION_BYTES));
}

CASE(wrong_qkey)
{
    struct pair pair = connect_pair_of(IBV_QPT_UD);
    post_receive(&pair.responder, pair.target, REGION_BYTES, 0);
    struct request send = request_for(&pair, IBV_WR_SEND, 8);
    send.wr.wr.ud.remote_qkey = 0x1111;
    vanishes(&pair, send, "foreign_pkts");
    EXPLAINS("QP %#x|Q_Key is 0x1111|%#x|remote_qkey", pair.responder.qp->qp_num, QKEY);
}

CASE(datagram_to_a_qp_that_does_not_exist)
{
    struct pair pair = connect_pair_of(IBV_QPT_UD);
    struct request send = request_for(&pair, IBV_WR_SEND, 8);
    send.wr.wr.ud.remote_qpn = 0x12;
    vanishes(&pair, send, "unknown_qp_pkts");
    EXPLAINS("UD SEND|no QP 0x12");
}

CASE(datagram_with_no_receive_request)
{
    struct pair pair = connect_pair_of(IBV_QPT_UD);
    vanishes(&pair, request_for(&pair, IBV_WR_SEND, 8), "undeliverable_msgs");
    EXPLAINS("drops|SEND|no receive request");
}

CASE(datagram_to_a_qp_in_init)
{
    struct pair pair = connect_pair_of(IBV_QPT_UD);
    move_to(pair.responder.qp, IBV_QPS_RESET);
    move_to_init(&pair.responder);
    vanishes(&pair, request_for(&pair, IBV_WR_SEND, 8), "foreign_pkts");
    EXPLAINS("in INIT|RTR");
}

CASE(uc_write_with_a_stale_rkey)
{
    struct pair pair = connect_pair_of(IBV_QPT_UC);
    struct ibv_mr *old = ibv_reg_mr(pair.responder.pd, pair.target->addr, 64, FULL_ACCESS);
    struct request write = request_for(&pair, IBV_WR_RDMA_WRITE, 8);
    aim(&write, (uintptr_t)old->addr, old->rkey);
    CHECK_EQ(ibv_dereg_mr(old), 0);
    vanishes(&pair, write, "undeliverable_msgs");
    EXPLAINS("drops|rkey %#x|deregistered", write.wr.wr.rdma.rkey);
}

CASE(uc_qp_connected_to_an_rc_qp)
{
    struct settings unreliable = defaults;
    unreliable.type = IBV_QPT_UC;
    struct pair pair = connect_unlike(unreliable, defaults);
    vanishes(&pair, request_for(&pair, IBV_WR_RDMA_WRITE, 8), "foreign_pkts");
    EXPLAINS("UC WRITE|the QP is RC");
}

CASE(uc_message_that_loses_a_packet)
{
    setenv("RXE_RS_FAULT", "drop,nth=1", 1);
    struct pair pair = connect_pair_of(IBV_QPT_UC);
    uint32_t two_packets = 2 * pair.requester.settings.mtu;
    vanishes(&pair, request_for(&pair, IBV_WR_RDMA_WRITE, two_packets), "out_of_seq_request");
    EXPLAINS("PSN is %#x, not %#x", defaults.first_psn + 1, defaults.first_psn);
}
