/* What goes wrong on one QP or thread does not hold up the others. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "rendezvous.h"
#include "siblings.h"

#define MIB (1024 * 1024)
#define TCP_PORT 18515

static void check_write_completes(const struct pair *pair, uint32_t length)
{
    post(pair, request_for(pair, IBV_WR_RDMA_WRITE, length));
    EXPECT_COMPLETION(pair->requester.send_cq, IBV_WC_SUCCESS);
}

static _Noreturn void exit_after(int peer)
{
    _exit(read(peer, &(char){ 0 }, 1) != 0);
}

/* The pair has no responder, and its target is a copy of the other process's MR. */
static struct pair connect_to_process(struct endpoint endpoint, int peer, struct ibv_mr *theirs)
{
    struct pair pair = { .requester = endpoint, .source = new_region(endpoint.pd, FULL_ACCESS) };
    connect_through(&pair.requester, peer);
    pair.target = theirs;
    swap_with_peer(peer, pair.source, pair.target, sizeof *pair.target);
    return pair;
}

/* The responder is this process, unless RESPONDER names a host where the same case runs with
 * RESPONDER=self. */
static struct pair connect_through_small_sockets(void)
{
    CHECK_EQ(setenv("RXE_RS_SOCKET_BUFFER", "212992", 1), 0);
    CHECK_EQ(setenv("RXE_RS_LOCAL_LINK", "udp", 1), 0);
    const char *responder = getenv("RESPONDER");
    if (!responder)
        return connect_pair(defaults);
    static struct ibv_mr theirs;
    bool is_responder = strcmp(responder, "self") == 0;
    int peer = is_responder ? accept_peer(TCP_PORT) : connect_to_peer(responder, TCP_PORT);
    struct pair pair = connect_to_process(open_endpoint(defaults), peer, &theirs);
    if (is_responder)
        exit_after(peer);
    return pair;
}

/* Posts a mebibyte to an address of the subnet that no host has, and returns its CQ. */
static struct ibv_cq *post_to_nobody(const struct pair *healthy, enum ibv_qp_type type, int number)
{
    bool is_ud = type == IBV_QPT_UD;
    uint32_t length = is_ud ? healthy->requester.settings.mtu : REGION_BYTES;
    struct settings settings = defaults;
    settings.type = type;
    settings.timeout = 12;
    settings.depth = MIB / length;
    struct pair doomed = *healthy;
    doomed.requester = open_sibling(&healthy->requester, settings);
    struct qp_address nobody = healthy->requester.remote;
    nobody.gid.raw[15] = 100 + number;
    connect_endpoint(&doomed.requester, nobody);
    for (uint32_t i = 0; i < settings.depth; i++)
        post(&doomed, request_for(&doomed, is_ud ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, length));
    return doomed.requester.send_cq;
}

CASE(rc_writes_to_unused_addresses_fail_alone)
{
    struct pair healthy = connect_through_small_sockets();
    struct ibv_cq *doomed[8];
    for (size_t i = 0; i < COUNT(doomed); i++)
        doomed[i] = post_to_nobody(&healthy, IBV_QPT_RC, i);
    for (size_t i = 0; i < COUNT(doomed); i++) {
        struct ibv_wc failure;
        WAIT_UNTIL((check_write_completes(&healthy, REGION_BYTES), ibv_poll_cq(doomed[i], 1, &failure)));
        CHECK_EQ(failure.status, IBV_WC_RETRY_EXC_ERR);
    }
    check_write_completes(&healthy, REGION_BYTES);
}

CASE(ud_sends_to_unused_addresses_leave_a_connection_alive)
{
    struct pair healthy = connect_through_small_sockets();
    for (int i = 0; i < 3; i++)
        post_to_nobody(&healthy, IBV_QPT_UD, i);
    for (int i = 0; i < 200; i++)
        check_write_completes(&healthy, REGION_BYTES);
}

/* A datagram that finds no receive waits a short time for one, while its CQ has completions. So
 * if it is still there once a later one has landed, that one did not wait behind it. */
static bool datagram_overtakes_a_held_one(const struct pair *starved, const struct pair *other)
{
    enum { HELD_BYTES = 200 };
    struct ibv_cq *cq = other->responder.recv_cq;
    volatile uint8_t *last = (uint8_t *)other->target->addr + GRH_BYTES + MESSAGE_BYTES - 1;
    uint8_t expected = ((uint8_t *)other->source->addr)[MESSAGE_BYTES - 1];
    for (int round = 0; round < 2; round++) {
        if (round == 1)
            post_send(starved, HELD_BYTES);
        *last = ~expected;
        post_receive(&other->responder, other->target, REGION_BYTES, 0);
        post_send(other, MESSAGE_BYTES);
        EXPECT_COMPLETION(other->requester.send_cq, IBV_WC_SUCCESS);
        WAIT_UNTIL(*last == expected);
    }
    EXPECT_COMPLETION(starved->requester.send_cq, IBV_WC_SUCCESS);

    /* The receive takes this datagram only if the held one is gone. */
    post_receive(&starved->responder, starved->target, REGION_BYTES, 0);
    post_send(starved, MESSAGE_BYTES);
    EXPECT_COMPLETION(starved->requester.send_cq, IBV_WC_SUCCESS);
    EXPECT_COMPLETION(cq, IBV_WC_SUCCESS);
    EXPECT_COMPLETION(cq, IBV_WC_SUCCESS);
    return EXPECT_COMPLETION(cq, IBV_WC_SUCCESS).byte_len == GRH_BYTES + HELD_BYTES;
}

CASE(ud_qp_with_no_receive_delays_no_other)
{
    struct pair other = connect_pair_of(IBV_QPT_UD), starved = connect_siblings(&other);
    /* One QP sends both datagrams, which keeps them in order. */
    starved.requester.qp = other.requester.qp;
    starved.requester.send_cq = other.requester.send_cq;
    WAIT_UNTIL(datagram_overtakes_a_held_one(&starved, &other));
}

enum { LARGE_BYTES = 1024 * MIB, SMALL_REGIONS = 300 };

static void *prefetch(void *region)
{
    struct ibv_mr *mr = region;
    struct ibv_sge all = { (uintptr_t)mr->addr, mr->length, mr->lkey };
    CHECK_EQ(ibv_advise_mr(mr->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, &all, 1), 0);
    return NULL;
}

static bool is_resident(uint8_t *page)
{
    unsigned char state;
    CHECK_EQ(mincore(page, 1, &state), 0);
    return state & 1;
}

/* Returns whether all the writes came between the prefetch's first page and its last. */
static bool writes_overtake_a_prefetch(const struct pair *pair, struct ibv_mr **small)
{
    /* Pages that are only read take no memory. */
    uint8_t *bytes = mmap(NULL, LARGE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(bytes != MAP_FAILED);
    madvise(bytes, LARGE_BYTES, MADV_NOHUGEPAGE);
    struct ibv_mr *large = ibv_reg_mr(pair->responder.pd, bytes, LARGE_BYTES, IBV_ACCESS_ON_DEMAND);
    CHECK(large);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, prefetch, large), 0);
    WAIT_UNTIL(is_resident(bytes));
    for (int i = 0; i < SMALL_REGIONS; i++) {
        struct request request = request_for(pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES);
        aim(&request, (uintptr_t)small[i]->addr, small[i]->rkey);
        post(pair, request);
    }
    for (int i = 0; i < SMALL_REGIONS; i++)
        EXPECT_COMPLETION(pair->requester.send_cq, IBV_WC_SUCCESS);
    bool overtook = !is_resident(bytes + LARGE_BYTES - getpagesize());
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_EQ(ibv_dereg_mr(large), 0);
    CHECK_EQ(munmap(bytes, LARGE_BYTES), 0);
    return overtook;
}

CASE(prefetch_of_a_large_region_delays_no_write_to_others)
{
    struct settings settings = defaults;
    settings.depth = SMALL_REGIONS;
    struct pair pair = connect_pair(settings);
    struct ibv_mr *small[SMALL_REGIONS];
    for (int i = 0; i < SMALL_REGIONS; i++) {
        small[i] = ibv_reg_mr(pair.responder.pd, pair.target->addr, MESSAGE_BYTES, FULL_ACCESS);
        CHECK(small[i]);
    }
    WAIT_UNTIL(writes_overtake_a_prefetch(&pair, small));
}

static void fill_pipe(int writer)
{
    static const char page[4096];
    CHECK_EQ(fcntl(writer, F_SETFL, O_NONBLOCK), 0);
    while (write(writer, page, sizeof page) > 0) {
    }
    CHECK_EQ(fcntl(writer, F_SETFL, 0), 0);
}

static bool reads_an_explanation(int reader)
{
    char text[4096];
    ssize_t length = is_readable(reader) ? read(reader, text, sizeof text) : 0;
    return length > 0 && memmem(text, length, "rxe-rs: ", strlen("rxe-rs: "));
}

CASE(full_stderr_stops_no_packet)
{
    int errors[2], ends[2];
    CHECK_EQ(pipe(errors), 0);
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    fill_pipe(errors[1]);
    bool is_responder = fork() == 0;
    int peer = ends[is_responder];
    close(ends[!is_responder]);
    if (is_responder)
        CHECK_EQ(dup2(errors[1], STDERR_FILENO), STDERR_FILENO);
    struct ibv_mr theirs[2];
    struct pair mistaken = connect_to_process(open_endpoint(defaults), peer, &theirs[0]);
    struct pair healthy = connect_to_process(open_sibling(&mistaken.requester, defaults), peer, &theirs[1]);
    if (is_responder)
        exit_after(peer);

    mistaken.target->rkey ^= 0x00550055;
    post(&mistaken, request_for(&mistaken, IBV_WR_RDMA_WRITE, MESSAGE_BYTES));
    EXPECT_COMPLETION(mistaken.requester.send_cq, IBV_WC_REM_ACCESS_ERR);
    for (int i = 0; i < 10; i++)
        check_write_completes(&healthy, REGION_BYTES);
    WAIT_UNTIL(reads_an_explanation(errors[0]));
}
