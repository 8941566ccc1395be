/* The shim's waits report the events that they raise without the kernel, and programs must not notice. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pair.h"

/* Among this many events, the waiting thread surely raises some itself. */
#define ROUNDS 50

static void watch(int set, int operation, const struct pair *pair, uint32_t events, uint64_t data)
{
    struct epoll_event event = { .events = events, .data.u64 = data };
    CHECK_EQ(epoll_ctl(set, operation, pair->responder.channel->fd, &event), 0);
}

static int new_set_with(const struct pair *pair, uint32_t events)
{
    int set = epoll_create1(0);
    watch(set, EPOLL_CTL_ADD, pair, events, 1);
    return set;
}

/* Returns the next event's data, or 0 if the wait times out. */
static uint64_t next_data(int set, int millis)
{
    struct epoll_event event = { 0 };
    int ready = epoll_wait(set, &event, 1, millis);
    CHECK(ready == 0 || (ready == 1 && event.events == EPOLLIN));
    return event.data.u64;
}

static uint64_t await_data(int set)
{
    return next_data(set, LONGEST_WAIT_SECONDS * 1000);
}

/* The first wait takes the lane over, so that the message is left to the next. */
static void send_for_next_wait(int set, const struct pair *pair)
{
    post_receive(&pair->responder, pair->target, MESSAGE_BYTES, 0);
    CHECK_EQ(ibv_req_notify_cq(pair->responder.recv_cq, 0), 0);
    next_data(set, 0);
    post_send(pair, MESSAGE_BYTES);
}

static void take_message(const struct pair *pair)
{
    struct ibv_cq *cq;
    void *unused;
    CHECK_EQ(ibv_get_cq_event(pair->responder.channel, &cq, &unused), 0);
    ibv_ack_cq_events(cq, 1);
    EXPECT_COMPLETION(cq, IBV_WC_SUCCESS);
    EXPECT_COMPLETION(pair->requester.send_cq, IBV_WC_SUCCESS);
}

static bool kernel_finds_readable(int fd)
{
    struct pollfd watched = { .fd = fd, .events = POLLIN };
    return syscall(SYS_ppoll, &watched, 1, &(struct timespec){ 0 }, NULL, 0) == 1;
}

/* Returns false, having taken the event, if the kernel knew of it too. */
static bool is_reported_without_the_kernel(int set, const struct pair *pair, bool by_poll)
{
    struct pollfd watched = { .fd = pair->responder.channel->fd, .events = POLLIN };
    send_for_next_wait(set, pair);
    CHECK_EQ(by_poll ? (uint64_t)poll(&watched, 1, LONGEST_WAIT_SECONDS * 1000) : await_data(set), 1);
    if (!kernel_finds_readable(pair->responder.channel->fd))
        return true;
    take_message(pair);
    return false;
}

static bool select_finds_readable(int fd)
{
    fd_set fds = { 0 };
    FD_SET(fd, &fds);
    return select(fd + 1, &fds, NULL, NULL, &(struct timeval){ 0 }) == 1;
}

CASE(event_that_a_wait_has_reported_shows_to_other_waits_until_it_is_read)
{
    struct pair pair = connect_pair(defaults);
    int set = new_set_with(&pair, EPOLLIN), channel = pair.responder.channel->fd;
    for (int round = 0; round < 10; round++) {
        int way = round / 2;
        describe_step("round %d", round);
        WAIT_UNTIL(is_reported_without_the_kernel(set, &pair, round % 2));
        if (way == 0)
            CHECK_EQ(next_data(set, 0), 1);
        else if (way == 1)
            CHECK(is_readable(channel));
        else if (way == 2)
            CHECK(is_readable(set));
        else if (way == 3)
            CHECK(select_finds_readable(channel));
        else
            WAIT_UNTIL(kernel_finds_readable(channel));
        take_message(&pair);
        CHECK(!is_readable(channel) && !next_data(set, 0));
    }
}

CASE(epoll_reports_a_channel_as_it_was_last_told_to)
{
    struct pair pair = connect_pair(defaults);
    int set = new_set_with(&pair, EPOLLIN);
    const uint32_t manners[] = { EPOLLIN, EPOLLIN | EPOLLET, EPOLLIN | EPOLLONESHOT };
    for (uint64_t round = 1; round < ROUNDS; round++) {
        uint32_t events = manners[round % COUNT(manners)];
        watch(set, EPOLL_CTL_MOD, &pair, events, round << 32);
        send_for_next_wait(set, &pair);
        CHECK_EQ(await_data(set), round << 32);
        CHECK_EQ(next_data(set, 0), events == EPOLLIN ? round << 32 : 0);
        take_message(&pair);
    }
}

CASE(epoll_does_not_report_a_channel_that_its_set_lacks)
{
    struct pair pair = connect_pair(defaults), other = connect_pair(defaults);
    for (int round = 0; round < ROUNDS; round++) {
        describe_step("round %d", round);
        int set = new_set_with(&pair, EPOLLIN), another = epoll_create1(0);
        if (round % 4 == 0)
            watch(set, EPOLL_CTL_DEL, &pair, 0, 0);
        else if (round % 4 == 1)
            watch(set, EPOLL_CTL_MOD, &pair, 0, 1);
        else
            CHECK_EQ(dup2(another, set), set);
        if (round % 4 == 3)
            watch(set, EPOLL_CTL_ADD, &other, EPOLLIN, 2);
        send_for_next_wait(set, &pair);
        CHECK_EQ(next_data(set, 1), 0);
        take_message(&pair);
        close(another);
        close(set);
    }
}

CASE(epoll_gives_each_ready_descriptor_its_turn_in_a_short_array)
{
    struct pair pair = connect_pair(defaults);
    int set = new_set_with(&pair, EPOLLIN), always_ready[2];
    CHECK_EQ(pipe(always_ready), 0);
    CHECK_EQ(write(always_ready[1], "", 1), 1);
    struct epoll_event event = { .events = EPOLLIN, .data.u64 = 2 };
    CHECK_EQ(epoll_ctl(set, EPOLL_CTL_ADD, always_ready[0], &event), 0);
    for (int round = 0; round < ROUNDS; round++) {
        send_for_next_wait(set, &pair);
        WAIT_UNTIL(await_data(set) == 1);
        CHECK_EQ(await_data(set), 2);
        take_message(&pair);
    }
}

CASE(poll_marks_each_entry_of_a_channel_as_the_kernel_would)
{
    struct pair pair = connect_pair(defaults);
    int set = new_set_with(&pair, EPOLLIN), channel = pair.responder.channel->fd;
    for (int round = 0; round < ROUNDS; round++) {
        struct pollfd watched[] = {
            { .fd = channel, .events = POLLIN | POLLOUT },
            { .fd = channel, .events = POLLPRI },
            { .fd = pair.requester.channel->fd, .events = POLLIN },
            { .fd = channel, .events = POLLRDNORM },
        };
        send_for_next_wait(set, &pair);
        /* The progress thread may raise the event while the kernel is halfway through the array. */
        int ready;
        while ((ready = poll(watched, COUNT(watched), LONGEST_WAIT_SECONDS * 1000)) == 1)
            CHECK(!watched[0].revents && kernel_finds_readable(channel));
        CHECK_EQ(ready, 2);
        CHECK(watched[0].revents == POLLIN && watched[3].revents == POLLRDNORM);
        CHECK(!watched[1].revents && !watched[2].revents);
        take_message(&pair);
    }
}

CASE(poll_sees_an_event_through_an_epoll_set_or_a_duplicate)
{
    struct pair pair = connect_pair(defaults);
    int set = new_set_with(&pair, EPOLLIN), copy = dup(pair.responder.channel->fd);
    for (int round = 0; round < ROUNDS; round++) {
        struct pollfd watched = { .fd = round % 2 ? set : copy, .events = POLLIN };
        send_for_next_wait(set, &pair);
        CHECK_EQ(poll(&watched, 1, LONGEST_WAIT_SECONDS * 1000), 1);
        CHECK_EQ(watched.revents, POLLIN);
        take_message(&pair);
    }
}
