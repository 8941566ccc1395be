/* The program's own threads and signals. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "pair.h"

static pthread_t start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

static void *join_thread(pthread_t thread)
{
    void *result;
    CHECK_EQ(pthread_join(thread, &result), 0);
    return result;
}

static _Atomic pid_t waiter;

static void *wait_for_cq_event(void *channel)
{
    struct ibv_cq *cq;
    void *cq_context;
    waiter = gettid();
    ibv_get_cq_event(channel, &cq, &cq_context);
    return NULL;
}

CASE(thread_blocked_in_get_cq_event_can_be_cancelled)
{
    struct pair pair = connect_pair(defaults);
    CHECK_EQ(ibv_req_notify_cq(pair.responder.recv_cq, 0), 0);
    pthread_t thread = start_thread(wait_for_cq_event, pair.responder.channel);
    WAIT_UNTIL(waiter && is_asleep(waiter));
    CHECK_EQ(pthread_cancel(thread), 0);
    CHECK(join_thread(thread) == PTHREAD_CANCELED);
    check_send_arrives(&pair);
    CHECK(expect_cq_event(&pair.responder) == pair.responder.recv_cq);
}

static void *poll_until_cancelled(void *cq)
{
    waiter = gettid();
    while (is_empty(cq))
        pthread_testcancel();
    return NULL;
}

CASE(thread_that_polls_a_cq_can_be_cancelled)
{
    struct pair pair = connect_pair(defaults);
    pthread_t thread = start_thread(poll_until_cancelled, pair.responder.send_cq);
    WAIT_UNTIL(waiter);
    check_send_arrives(&pair);
    CHECK_EQ(pthread_cancel(thread), 0);
    CHECK(join_thread(thread) == PTHREAD_CANCELED);
    check_send_arrives(&pair);
}

static void *connect_and_send(void *pair)
{
    *(struct pair *)pair = connect_pair(defaults);
    for (int i = 0; i < 200; i++)
        check_send_arrives(pair);
    return NULL;
}

CASE(qps_outlive_the_threads_that_made_and_used_them_at_once)
{
    struct pair pairs[4];
    pthread_t threads[COUNT(pairs)];
    for (size_t i = 0; i < COUNT(pairs); i++)
        threads[i] = start_thread(connect_and_send, &pairs[i]);
    for (size_t i = 0; i < COUNT(pairs); i++)
        join_thread(threads[i]);
    for (size_t i = 0; i < COUNT(pairs); i++)
        check_send_arrives(&pairs[i]);
}

CASE(signal_that_the_program_blocks_is_not_taken_by_the_device)
{
    struct pair pair = connect_pair(defaults);
    check_send_arrives(&pair);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, &signals, NULL), 0);
    /* A thread of the device that left it unblocked would take it and end the process. */
    CHECK_EQ(kill(getpid(), SIGUSR1), 0);
    check_send_arrives(&pair);
    CHECK_EQ(sigwaitinfo(&signals, NULL), SIGUSR1);
}
