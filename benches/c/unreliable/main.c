/* Counts every UC or UD message at both ends, where perftest's ends count over different spans. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "endpoint.h"
#include "number.h"
#include "rendezvous.h"

#define SEND_DEPTH 128
/* This many receives outlast a pause of the receiving program. */
#define RECEIVE_DEPTH 4096
/* A message that is this late, after the sender's last completion, is lost. */
#define QUIET_SECONDS 0.25

static struct endpoint endpoint;
/* Nothing reads the messages, so all share one buffer. */
static struct ibv_sge buffer;

static int take_completions(struct ibv_cq *cq)
{
    struct ibv_wc completions[32];
    int polled = ibv_poll_cq(cq, COUNT(completions), completions);
    CHECK(polled >= 0);
    for (int i = 0; i < polled; i++)
        CHECK_EQ(completions[i].status, IBV_WC_SUCCESS);
    return polled;
}

static void post_receives(int count)
{
    struct ibv_recv_wr request = { .sg_list = &buffer, .num_sge = 1 };
    for (int i = 0; i < count; i++)
        CHECK_EQ(post_receive_request(&endpoint, &request), 0);
}

static uint64_t receive_until_quiet(void)
{
    uint64_t received = 0;
    for (double last = seconds_now(); seconds_now() - last < QUIET_SECONDS;) {
        int count = take_completions(endpoint.recv_cq);
        post_receives(count);
        received += count;
        if (count)
            last = seconds_now();
    }
    return received;
}

static void run_receiver(int sender)
{
    post_receives(RECEIVE_DEPTH);
    meet_peer(sender);
    uint64_t received = 0, sent;
    /* The last pass starts after the sender has finished. */
    for (bool has_finished = false; !has_finished;) {
        has_finished = poll(&(struct pollfd){ .fd = sender, .events = POLLIN }, 1, 0) == 1;
        received += receive_until_quiet();
    }
    swap_with_peer(sender, &received, &sent, sizeof sent);
}

static void run_sender(int receiver, double seconds)
{
    struct ibv_send_wr *refused, request = {
        .sg_list = &buffer,
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.ud = { endpoint.ah, endpoint.remote.qpn, QKEY },
    };
    meet_peer(receiver);
    puts("sending");
    uint64_t sent = 0, completed = 0, received;
    for (double end = seconds_now() + seconds; seconds_now() < end;) {
        for (; sent - completed < SEND_DEPTH; sent++)
            CHECK_EQ(ibv_post_send(endpoint.qp, &request, &refused), 0);
        completed += take_completions(endpoint.send_cq);
    }
    while (completed < sent)
        completed += take_completions(endpoint.send_cq);
    swap_with_peer(receiver, &sent, &received, sizeof received);
    printf("sent %ju\nreceived %ju\n", (uintmax_t)sent, (uintmax_t)received);
}

int main(int argc, char **argv)
{
    if (argc != 6 || (strcmp(argv[1], "UC") != 0 && strcmp(argv[1], "UD") != 0)) {
        fputs("usage: unreliable UC|UD MESSAGE SECONDS PORT receive|RECEIVER_ADDRESS\n", stderr);
        return 2;
    }
    setlinebuf(stdout);
    bool receives = strcmp(argv[5], "receive") == 0;
    struct settings settings = defaults;
    settings.type = strcmp(argv[1], "UC") == 0 ? IBV_QPT_UC : IBV_QPT_UD;
    settings.depth = RECEIVE_DEPTH;
    settings.mtu = 4096;
    endpoint = open_endpoint(settings);

    uint32_t length = number(argv[2]) + (receives ? GRH_BYTES : 0), port = number(argv[4]);
    void *memory = malloc(length);
    CHECK(memory);
    memset(memory, 0xa5, length);
    struct ibv_mr *mr = ibv_reg_mr(endpoint.pd, memory, length, IBV_ACCESS_LOCAL_WRITE);
    CHECK(mr);
    buffer = (struct ibv_sge){ (uintptr_t)memory, length, mr->lkey };

    int peer = receives ? accept_peer(port) : connect_to_peer(argv[5], port);
    connect_through(&endpoint, peer);
    if (receives)
        run_receiver(peer);
    else
        run_sender(peer, number(argv[3]));
    return 0;
}
