/* XRC domains that processes share through a file. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

#define ROUNDS 20
#define LENGTH 5000

static struct ibv_xrcd *open_domain(struct ibv_context *context, FILE *file, int flags)
{
    struct ibv_xrcd_init_attr init = {
        .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
        .fd = fileno(file),
        .oflags = flags,
    };
    return ibv_open_xrcd(context, &init);
}

/* An endpoint whose QP is of an XRC type. */
static struct endpoint open_xrc_endpoint(enum ibv_qp_type type, FILE *file, struct ibv_xrcd **xrcd)
{
    struct endpoint endpoint = open_endpoint(defaults);
    CHECK((*xrcd = open_domain(endpoint.context, file, O_CREAT)) != NULL);
    struct ibv_qp_init_attr_ex init = {
        .qp_type = type,
        .send_cq = endpoint.send_cq,
        .cap = { .max_send_wr = 4 * ROUNDS, .max_send_sge = 1 },
        .comp_mask = type == IBV_QPT_XRC_SEND ? IBV_QP_INIT_ATTR_PD : IBV_QP_INIT_ATTR_XRCD,
        .pd = endpoint.pd,
        .xrcd = *xrcd,
    };
    CHECK((endpoint.qp = ibv_create_qp_ex(endpoint.context, &init)) != NULL);
    endpoint.local.qpn = endpoint.qp->qp_num;
    return endpoint;
}

struct sink {
    struct ibv_mr *mr;
    struct ibv_cq *cq;
    uint32_t number;
    uint64_t address;
    uint32_t rkey;
};

/* An SRQ with a receive request for each round. */
static struct sink open_sink(struct endpoint *endpoint, struct ibv_xrcd *xrcd)
{
    struct ibv_srq_init_attr_ex init = {
        .attr = { .max_wr = ROUNDS, .max_sge = 1 },
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = endpoint->pd,
        .xrcd = xrcd,
        .cq = endpoint->recv_cq,
    };
    CHECK((endpoint->srq = ibv_create_srq_ex(endpoint->context, &init)) != NULL);
    struct sink sink = { .mr = new_region(endpoint->pd, FULL_ACCESS), .cq = endpoint->recv_cq };
    CHECK_EQ(ibv_get_srq_num(endpoint->srq, &sink.number), 0);
    sink.address = (uintptr_t)sink.mr->addr;
    sink.rkey = sink.mr->rkey;
    for (int i = 0; i < ROUNDS; i++)
        post_receive(endpoint, sink.mr, LENGTH, i);
    return sink;
}

static void check_received(struct sink sink, char letter)
{
    for (int i = 0; i < ROUNDS; i++) {
        struct ibv_wc completion = EXPECT_COMPLETION(sink.cq, IBV_WC_SUCCESS);
        CHECK(completion.wr_id == (uint64_t)i && completion.byte_len == LENGTH);
    }
    for (int i = 0; i < LENGTH; i++)
        CHECK(((char *)sink.mr->addr)[i] == letter);
}

static void post_to(const struct endpoint *sender, struct sink sink, enum ibv_wr_opcode opcode,
                    const struct ibv_mr *mr, size_t offset)
{
    struct request request = {
        .wr = { .opcode = opcode, .send_flags = IBV_SEND_SIGNALED, .num_sge = 1 },
        .sge = { .addr = (uintptr_t)mr->addr + offset, .length = LENGTH, .lkey = mr->lkey },
    };
    request.wr.qp_type.xrc.remote_srqn = sink.number;
    aim(&request, sink.address, sink.rkey);
    CHECK_EQ(try_post(sender, request), 0);
}

static void serve_as_second_process(FILE *file, int parent)
{
    struct endpoint endpoint = open_endpoint(defaults);
    struct ibv_xrcd *xrcd = open_domain(endpoint.context, file, 0);
    CHECK(xrcd != NULL);
    CHECK_REFUSED(open_domain(endpoint.context, file, O_CREAT | O_EXCL), EINVAL);
    struct sink sink = open_sink(&endpoint, xrcd);
    CHECK_EQ(write(parent, &sink, sizeof sink), sizeof sink);
    check_received(sink, 'b');
    CHECK_EQ(read(parent, &sink, 1), 0);
}

CASE(xrc_target_delivers_to_the_srqs_of_two_processes)
{
    FILE *file = tmpfile();
    struct ibv_xrcd *xrcd, *senders_xrcd;
    struct endpoint target = open_xrc_endpoint(IBV_QPT_XRC_RECV, file, &xrcd);
    int sockets[2], status;
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    pid_t child = fork();
    close(sockets[child == 0]);
    if (child == 0)
        return serve_as_second_process(file, sockets[0]);

    struct sink sinks[2] = { open_sink(&target, xrcd) };
    CHECK_EQ(read(sockets[1], &sinks[1], sizeof sinks[1]), sizeof sinks[1]);
    CHECK(sinks[0].number != sinks[1].number);
    struct endpoint sender = open_xrc_endpoint(IBV_QPT_XRC_SEND, file, &senders_xrcd);
    connect_endpoint(&target, sender.local);
    connect_endpoint(&sender, target.local);
    struct ibv_mr *mr = new_region(sender.pd, FULL_ACCESS);
    char *bytes = mr->addr;
    memset(bytes, 'a', LENGTH);
    memset(bytes + LENGTH, 'b', LENGTH);
    for (size_t i = 0; i < 2 * (size_t)ROUNDS; i++)
        post_to(&sender, sinks[i % 2], IBV_WR_SEND, mr, i % 2 * LENGTH);
    post_to(&sender, sinks[1], IBV_WR_RDMA_READ, mr, 2 * (size_t)LENGTH);
    for (int i = 0; i <= 2 * ROUNDS; i++)
        EXPECT_COMPLETION(sender.send_cq, IBV_WC_SUCCESS);
    check_received(sinks[0], 'a');
    CHECK_EQ(memcmp(bytes + LENGTH, bytes + 2 * (size_t)LENGTH, LENGTH), 0);

    close(sockets[1]);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    describe_step("a send to the SRQ of a process that has ended");
    post_to(&sender, sinks[1], IBV_WR_SEND, mr, 0);
    EXPECT_COMPLETION(sender.send_cq, IBV_WC_REM_INV_REQ_ERR);
}

CASE(opened_xrc_target_outlives_its_first_handle)
{
    struct ibv_xrcd *xrcd;
    struct endpoint target = open_xrc_endpoint(IBV_QPT_XRC_RECV, tmpfile(), &xrcd);
    CHECK_REFUSED(open_domain(target.context, tmpfile(), 0), EAGAIN);
    struct ibv_qp_open_attr wanted = {
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = target.qp->qp_num,
        .xrcd = xrcd,
        .qp_type = IBV_QPT_XRC_RECV,
    };
    struct ibv_qp *opened = ibv_open_qp(target.context, &wanted);
    CHECK(opened != NULL);
    move_to_init(&target);
    CHECK_EQ(ibv_destroy_qp(target.qp), 0);
    CHECK_EQ(state_of(opened), IBV_QPS_INIT);
    CHECK_EQ(ibv_destroy_qp(opened), 0);
    CHECK_REFUSED(ibv_open_qp(target.context, &wanted), EINVAL);
    wanted.qp_num += 5 << 16;
    CHECK_REFUSED(ibv_open_qp(target.context, &wanted), EOPNOTSUPP);
}
