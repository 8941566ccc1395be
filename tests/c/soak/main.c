/* Serves echoes on a port, or keeps connecting to such servers. Each second it prints its totals.
 * A connection may break at any time; a wrong byte or a hang ends the program. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pattern.h"
#include "session.h"

enum { HANG_SECONDS = 80, SILENCE_MILLISECONDS = 8000, LOSS_MILLISECONDS = 10 };

static atomic_long connections, messages[KINDS], transfers;

static void *echo(void *id)
{
    struct session session;
    struct card theirs;
    memcpy(&theirs, ((struct rdma_cm_id *)id)->event->param.conn.private_data, sizeof theirs);
    open_session(&session, id);
    session.theirs = theirs;
    struct rdma_conn_param terms = terms_of(&session);
    if (rdma_accept(id, &terms) == 0) {
        connections++;
        connect_unreliable_qps(&session);
        struct ibv_wc done;
        while (await_completion(&session, SILENCE_MILLISECONDS, &done) == COMPLETED) {
            enum kind kind = done.wr_id / SLOTS_OF_A_KIND;
            if (done.opcode == IBV_WC_SEND) {
                offer_slot(&session, done.wr_id);
                continue;
            }
            const struct heading *message = check_arrival(&session, &done);
            post(&session, kind, IBV_WR_SEND, done.wr_id, message, sizeof *message + message->length);
            messages[kind]++;
        }
    }
    close_session(&session);
    return NULL;
}

_Noreturn static void serve(const char *port)
{
    struct rdma_cm_id *listener, *id;
    CHECK_EQ(rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP), 0);
    CHECK_EQ(bind_to(listener, wildcard(AF_INET, atoi(port))), 0);
    CHECK_EQ(rdma_listen(listener, 0), 0);
    for (pthread_t thread;;) {
        CHECK_EQ(rdma_get_request(listener, &id), 0);
        CHECK_EQ(pthread_create(&thread, NULL, echo, id), 0);
        CHECK_EQ(pthread_detach(thread), 0);
    }
}

/* Waits for the request that was posted and, if `echoed` is a kind, for its echo. */
static bool complete(struct session *session, enum kind echoed)
{
    for (bool is_done = false, is_answered = echoed == KINDS; !is_done || !is_answered;) {
        bool may_be_lost = is_done && echoed != RC;
        struct ibv_wc done;
        enum outcome outcome =
            await_completion(session, may_be_lost ? LOSS_MILLISECONDS : SILENCE_MILLISECONDS, &done);
        /* An RC request ends, one way or another, even if its peer has gone. */
        if (outcome == TIMED_OUT && !is_done)
            continue;
        if (outcome != COMPLETED)
            return outcome == TIMED_OUT && may_be_lost;
        if (done.opcode == IBV_WC_RECV) {
            check_arrival(session, &done);
            offer_slot(session, done.wr_id);
            messages[done.wr_id / SLOTS_OF_A_KIND]++;
            is_answered |= done.wr_id / SLOTS_OF_A_KIND == echoed;
        } else {
            is_done = true;
        }
    }
    return true;
}

static bool exchange(struct session *session, enum kind kind)
{
    struct heading *message = (void *)session->memory->outgoing;
    message->seed = kind == RC ? session->next_rc_seed : (uint32_t)random();
    message->length = random() % (kind == UD ? 1000 : SLOT_BYTES - 100);
    fill_pattern((uint8_t *)(message + 1), message->length, message->seed);
    post(session, kind, IBV_WR_SEND, 0, message, sizeof *message + message->length);
    return complete(session, kind);
}

static bool write_and_read_back(struct session *session)
{
    struct memory *memory = session->memory;
    uint32_t length = 1 + random() % WINDOW_BYTES;
    fill_pattern(memory->outgoing, length, random());
    post(session, RC, IBV_WR_RDMA_WRITE, 0, memory->outgoing, length);
    if (!complete(session, KINDS))
        return false;
    post(session, RC, IBV_WR_RDMA_READ, 0, memory->window, length);
    if (!complete(session, KINDS))
        return false;
    CHECK_EQ(memcmp(memory->outgoing, memory->window, length), 0);
    transfers++;
    return true;
}

static void visit(union address server)
{
    struct rdma_cm_id *id;
    uint8_t ack_timeout = 13;
    CHECK_EQ(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
    CHECK_EQ(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout, 1), 0);
    if (rdma_resolve_addr(id, NULL, &server.any, 1000) || rdma_resolve_route(id, 1000)) {
        CHECK_EQ(rdma_destroy_id(id), 0);
        return;
    }
    struct session session;
    open_session(&session, id);
    struct rdma_conn_param terms = terms_of(&session);
    if (rdma_connect(id, &terms) == 0) {
        connections++;
        memcpy(&session.theirs, id->event->param.conn.private_data, sizeof session.theirs);
        connect_unreliable_qps(&session);
        for (long left = random() % 100, kind; left--;) {
            kind = random() % (KINDS + 1);
            if (!(kind == KINDS ? write_and_read_back(&session) : exchange(&session, kind)))
                break;
        }
    }
    close_session(&session);
}

static void *report(void *is_client)
{
    for (;; sleep(1)) {
        printf("%s: connections %ld rc %ld uc %ld ud %ld", is_client ? "client" : "server",
               connections, messages[RC], messages[UC], messages[UD]);
        printf(is_client ? " write+read %ld\n" : "\n", transfers);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc != 2 && (argc < 3 || argc % 2 == 0))
        FAIL("usage: soak PORT | soak ADDRESS PORT [ADDRESS PORT]...");
    setlinebuf(stdout);
    srandom(getpid());
    pthread_t reporter;
    CHECK_EQ(pthread_create(&reporter, NULL, report, argc == 2 ? NULL : argv), 0);
    if (argc == 2)
        serve(argv[1]);
    for (;; usleep(1000)) {
        char **server = argv + 1 + 2 * (random() % (argc / 2));
        alarm(HANG_SECONDS);
        visit(parse_address(server[0], atoi(server[1])));
    }
}
