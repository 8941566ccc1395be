/* No mistakes, but faults that a program asks for. */
#include "mistake.h"

CASE(injected_failure_of_the_second_call)
{
    setenv("RXE_RS_FAULT", "fail,call=ibv_alloc_pd,nth=2,errno=ENOMEM", 1);
    struct ibv_context *context = open_endpoint(defaults).context;
    CHECK_REFUSED(ibv_alloc_pd(context), ENOMEM);
    CHECK(ibv_alloc_pd(context) != NULL);
    EXPLAINS("fault fail,call=ibv_alloc_pd|match 2");
}

CASE(injected_qp_error)
{
    setenv("RXE_RS_FAULT", "qp-error,qp=2,opcode=send,nth=2", 1);
    struct pair pair = connect_pair(defaults);
    check_send_arrives(&pair);
    post_receive(&pair.responder, pair.target, 64, 0);
    post_send(&pair, 8);
    CHECK(expect_async_event(pair.responder.context, IBV_EVENT_QP_FATAL).element.qp ==
          pair.responder.qp);
    EXPECT_COMPLETION(pair.responder.recv_cq, IBV_WC_WR_FLUSH_ERR);
    CHECK_EQ(state_of(pair.requester.qp), IBV_QPS_RTS);
    EXPLAINS("fault qp-error|to QP %#x", pair.responder.qp->qp_num);
    EXPLAINS("flushes 1|IBV_EVENT_QP_FATAL");
}

CASE(injected_port_down_and_up)
{
    setenv("RXE_RS_FAULT", "port-down,dir=out,nth=1,time=300ms", 1);
    struct pair pair = connect_pair(defaults);
    post(&pair, request_for(&pair, IBV_WR_RDMA_WRITE, 8));
    WAIT_UNTIL(read_counter("injected_drops") > 0);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_SUCCESS);
    expect_async_event(pair.requester.context, IBV_EVENT_PORT_ERR);
    expect_async_event(pair.requester.context, IBV_EVENT_PORT_ACTIVE);
    EXPLAINS("fault port-down");
}

CASE(injected_device_fatal)
{
    setenv("RXE_RS_FAULT", "fatal,call=ibv_post_send", 1);
    struct pair pair = connect_pair(defaults);
    post_receive(&pair.responder, pair.target, 64, 0);
    CHECK_EQ(try_post(&pair.requester, request_for(&pair, IBV_WR_SEND, 8)), EIO);
    expect_async_event(pair.responder.context, IBV_EVENT_DEVICE_FATAL);
    EXPECT_COMPLETION(pair.responder.recv_cq, IBV_WC_WR_FLUSH_ERR);
    CHECK_EQ(ibv_dereg_mr(pair.target), 0);
    close_endpoint(&pair.responder);
    EXPLAINS("ibv_post_send|fatal error");
}

CASE(injected_faults_on_the_way_out)
{
    setenv("RXE_RS_FAULT",
           "corrupt,dir=out,opcode=send,nth=1;ecn,dir=out,opcode=send;"
           "duplicate,dir=out,opcode=write;delay,dir=out,opcode=ack,time=20ms",
           1);
    struct pair pair = connect_pair(defaults);
    check_send_arrives(&pair);
    double start = seconds_now();
    fails_with(&pair, request_for(&pair, IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
    CHECK(seconds_now() - start >= 0.02);
    CHECK_EQ(read_counter("icrc_errors"), 1);
    WAIT_UNTIL(read_counter("duplicate_request") >= 1 && read_counter("rp_cnp_handled") >= 1);
    EXPLAINS("fault corrupt|SEND with PSN %#x from QP", defaults.first_psn);
}
