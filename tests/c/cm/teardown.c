/* Objects that one thread destroys while others keep traffic going through them. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/memcheck.h>

#include "case.h"
#include "pattern.h"
#include "traffic.h"

enum { BYTES = 40000, DEPTH = 4 };

struct round {
    int number;
    struct rdma_cm_id *client, *server;
    struct ibv_mr *regions[2];
    struct ibv_sge local, remote;
    atomic_int completed;
    atomic_bool is_over;
};

static void *keep_requesting(void *argument)
{
    static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
    struct round *round = argument;
    for (int posted = 0, is_sound = true; is_sound || round->completed < posted;) {
        for (; is_sound && posted - round->completed < DEPTH; posted++) {
            struct ibv_send_wr *refused, request = {
                .sg_list = &round->local, .num_sge = 1,
                .opcode = posted == 2 ? IBV_WR_SEND : opcodes[posted % 2],
                .wr.rdma = { round->remote.addr, round->remote.lkey },
            };
            CHECK_EQ(ibv_post_send(round->client->qp, &request, &refused), 0);
        }
        is_sound &= next_completion(round->client->send_cq).status == IBV_WC_SUCCESS;
        round->completed++;
    }
    return NULL;
}

static void *keep_polling(void *argument)
{
    struct round *round = argument;
    for (struct ibv_wc completion; !round->is_over; sched_yield())
        CHECK(ibv_poll_cq(round->server->recv_cq, 1, &completion) >= 0);
    return NULL;
}

/* Once it is deregistered, a region must stay as the program leaves it. */
static void *deregister(void *argument)
{
    struct round *round = argument;
    WAIT_UNTIL(round->completed > round->number % 5);
    for (int side = 0; side < 2; side++) {
        struct ibv_mr *region = round->regions[(round->number + side) % 2];
        void *memory = region->addr;
        CHECK_EQ(ibv_dereg_mr(region), 0);
        memset(memory, GUARD, BYTES);
        VALGRIND_MAKE_MEM_NOACCESS(memory, BYTES);
    }
    return NULL;
}

static struct ibv_mr *add_region(struct rdma_cm_id *id, uint8_t *memory, struct ibv_sge *entry)
{
    memset(memory, 1, BYTES);
    struct ibv_mr *region = ibv_reg_mr(id->pd, memory, BYTES, FULL_ACCESS);
    CHECK(region);
    *entry = (struct ibv_sge){ (uintptr_t)memory, BYTES, region->lkey };
    return region;
}

static void run_round(struct rdma_cm_id *listener, int number)
{
    struct connection both = establish(listener, new_client(listener));
    struct round round = { .number = number, .client = both.client, .server = both.server };
    uint8_t *memory = malloc(2 * BYTES);
    round.regions[0] = add_region(both.client, memory, &round.local);
    round.regions[1] = add_region(both.server, memory + BYTES, &round.remote);
    struct ibv_recv_wr *refused, receive = { .sg_list = &round.remote, .num_sge = 1 };
    CHECK_EQ(ibv_post_recv(both.server->qp, &receive, &refused), 0);
    void *(*const jobs[])(void *) = { keep_polling, keep_requesting, deregister };
    pthread_t threads[COUNT(jobs)];
    for (size_t i = 0; i < COUNT(jobs); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, jobs[i], &round), 0);

    /* At least five requests complete, if only with errors. */
    WAIT_UNTIL(round.completed > number / 5 % 5);
    CHECK_EQ(ibv_destroy_qp(both.server->qp), 0);
    both.server->qp = NULL;
    round.is_over = true;
    CHECK_EQ(pthread_join(threads[0], NULL), 0);
    CHECK_EQ(ibv_destroy_cq(both.server->recv_cq) | ibv_destroy_cq(both.server->send_cq), 0);
    CHECK_EQ(ibv_destroy_comp_channel(both.server->recv_cq_channel), 0);
    CHECK_EQ(ibv_destroy_comp_channel(both.server->send_cq_channel), 0);
    CHECK_EQ(rdma_destroy_id(both.server), 0);
    struct rdma_event_channel *channel = both.client->channel;
    EXPECT_EVENT(channel, DISCONNECTED);
    CHECK_EQ(rdma_disconnect(both.client), 0);
    CHECK_EQ(pthread_join(threads[1], NULL) | pthread_join(threads[2], NULL), 0);
    rdma_destroy_ep(both.client);
    rdma_destroy_event_channel(channel);

    VALGRIND_MAKE_MEM_DEFINED(memory, 2 * BYTES);
    for (int i = 0; i < 2 * BYTES; i++)
        CHECK_EQ(memory[i], GUARD);
    free(memory);
}

static void *run_rounds(void *listener)
{
    for (int number = 0; number < (RUNNING_ON_VALGRIND ? 25 : 100); number++)
        run_round(listener, number);
    return NULL;
}

CASE(objects_are_destroyed_by_other_threads_under_traffic)
{
    struct connection bystander = new_connection();
    pthread_t threads[2];
    for (size_t i = 0; i < COUNT(threads); i++) {
        struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP, wildcard(AF_INET, 0), 1);
        CHECK_EQ(pthread_create(&threads[i], NULL, run_rounds, listener), 0);
    }
    for (size_t i = 0; i < COUNT(threads); i++) {
        check_both_directions(bystander.client->qp, bystander.server->qp);
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    }
    check_both_directions(bystander.client->qp, bystander.server->qp);
}
