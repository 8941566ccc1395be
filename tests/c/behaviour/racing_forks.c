/* A forked child must not wait for a lock that another thread of its parent held. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pair.h"

#define FORKS 60

static void register_once(struct ibv_pd *pd)
{
    static uint8_t bytes[MESSAGE_BYTES];
    struct ibv_mr *mr = ibv_reg_mr(pd, bytes, sizeof bytes, FULL_ACCESS);
    CHECK(mr);
    CHECK_EQ(ibv_dereg_mr(mr), 0);
}

static _Noreturn void *keep_registering(void *pd)
{
    for (;;)
        register_once(pd);
}

/* A QP in the error state completes each receive at once. */
static _Noreturn void *keep_polling(void *endpoint)
{
    for (;;) {
        CHECK_EQ(post_receive_request(endpoint, &(struct ibv_recv_wr){ 0 }), 0);
        next_completion(((struct endpoint *)endpoint)->recv_cq);
    }
}

static void use_own_context(void *inherited)
{
    (void)inherited;
    struct endpoint own = open_endpoint(defaults);
    register_once(own.pd);
    close_endpoint(&own);
}

/* The poll may be refused, but it must return. */
static void poll_once(void *endpoint)
{
    is_empty(((struct endpoint *)endpoint)->recv_cq);
}

static _Noreturn void check_forks(void *(*in_thread)(void *), void (*in_child)(void *), void *object)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, in_thread, object), 0);
    for (int i = 0; i < FORKS; i++) {
        describe_step("fork %d", i);
        pid_t child = fork();
        if (child == 0) {
            in_child(object);
            _exit(0);
        }
        int status;
        WAIT_UNTIL(waitpid(child, &status, WNOHANG) == child);
        CHECK_EQ(status, 0);
    }
    /* The thread still uses the device. */
    _exit(0);
}

CASE(child_forked_during_registration_can_open_its_own_context)
{
    check_forks(keep_registering, use_own_context, open_endpoint(defaults).pd);
}

CASE(child_forked_during_registration_before_any_qp_can_open_its_own_context)
{
    check_forks(keep_registering, use_own_context, ibv_alloc_pd(open_device(defaults.device)));
}

CASE(child_forked_during_a_poll_can_poll_that_cq)
{
    struct endpoint endpoint = open_endpoint(defaults);
    move_to_init(&endpoint);
    move_to(endpoint.qp, IBV_QPS_ERR);
    check_forks(keep_polling, poll_once, &endpoint);
}
