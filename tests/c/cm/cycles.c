/* Connections leave nothing behind. */
#include "case.h"
#include "footprint.h"
#include "ids.h"

static void cycle(struct rdma_cm_id *listener, int times)
{
    for (int i = 0; i < times; i++) {
        struct connection both = establish(listener, new_client(listener));
        struct rdma_event_channel *channel = both.client->channel;
        CHECK_EQ(rdma_disconnect(both.client), 0);
        EXPECT_EVENT(listener->channel, DISCONNECTED);
        CHECK_EQ(rdma_disconnect(both.server), 0);
        EXPECT_EVENT(channel, DISCONNECTED);
        rdma_destroy_ep(both.client);
        rdma_destroy_ep(both.server);
        rdma_destroy_event_channel(channel);
    }
}

CASE(ten_thousand_cycles_leave_memory_and_descriptors_flat)
{
    struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP, wildcard(AF_INET, 0), 1);
    /* Buffers and tables reach their working size first. */
    cycle(listener, 2000);
    long memory = resident_kib();
    int descriptors = open_descriptors();
    cycle(listener, 10000);
    CHECK_EQ(open_descriptors(), descriptors);
    /* A leak of 64 bytes in each cycle would exceed this. */
    if (resident_kib() > memory + 512)
        FAIL("memory grew from %ld to %ld KiB", memory, resident_kib());
}
