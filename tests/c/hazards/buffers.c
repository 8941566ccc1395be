/* A buffer belongs to the device from its post to its completion. */
#include "hazard.h"

HAZARD(send_buffer_is_changed_right_after_its_post)
{
    uint64_t message = words_of(pair->source)[0];
    post_receive(&pair->responder, pair->target, 8, 0);
    post_send(pair, 8);
    if (is_careful)
        await_send(pair);
    words_of(pair->source)[0] = 0;
    await_receive(pair);
    if (!is_careful)
        await_send(pair);
    CHECK_EQ(words_of(pair->target)[0], message);
}

HAZARD(one_buffer_serves_two_writes)
{
    for (uint64_t i = 0; i < 2; i++) {
        struct request write = request_for(pair, IBV_WR_RDMA_WRITE, 8);
        aim(&write, (uintptr_t)&words_of(pair->target)[i], pair->target->rkey);
        write.wr.send_flags = (i ? IBV_SEND_SIGNALED : 0) | (is_careful ? IBV_SEND_INLINE : 0);
        words_of(pair->source)[0] = i + 1;
        post(pair, write);
    }
    await_send(pair);
    CHECK_EQ(words_of(pair->target)[0], 1);
}

HAZARD(read_is_awaited_on_its_buffer)
{
    volatile uint64_t *result = words_of(pair->source);
    *result = 0;
    words_of(pair->target)[0] = 42;
    post(pair, request_for(pair, IBV_WR_RDMA_READ, 8));
    if (is_careful)
        await_send(pair);
    WAIT_UNTIL(*result != 0);
    CHECK_EQ(*result, 42);
    if (!is_careful)
        await_send(pair);
}

HAZARD(receive_is_posted_again_before_its_message_is_read)
{
    post_receive(&pair->responder, pair->target, 8, 0);
    post_send(pair, 8);
    await_receive(pair);
    uint64_t message = words_of(pair->target)[0];
    post_receive(&pair->responder, pair->target, 8, 0);
    CHECK_EQ(is_careful ? message : words_of(pair->target)[0], words_of(pair->source)[0]);
    post_send(pair, 8);
    await_receive(pair);
    await_send(pair);
    await_send(pair);
}

/* The message is there, since its sender has its completion, but the buffer is not yet ours. */
HAZARD(receive_buffer_is_read_before_its_completion)
{
    post_receive(&pair->responder, pair->target, 8, 0);
    post_send(pair, 8);
    await_send(pair);
    if (is_careful)
        await_receive(pair);
    CHECK_EQ(words_of(pair->target)[0], words_of(pair->source)[0]);
    if (!is_careful)
        await_receive(pair);
}
