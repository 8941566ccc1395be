/* Which regions a requester maps, and what it then copies. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "counters.h"
#include "rendezvous.h"
#include "sharing.h"

/* A case sets these before it starts its neighbour. */
static enum kind kind;
static int access_flags = FULL_ACCESS, map_flags = MAP_SHARED, file;

/* Requests start and end at every alignment, and the last two reach into the second of two files. */
static const struct {
    uint32_t offset, length;
} spans[] = {
    { 0, 1 }, { 0, 2 }, { 1, 3 }, { 0, 4 }, { 1, 7 }, { 0, 8 }, { 8, 64 }, { 3, 4098 }, { 5, 100001 },
    { REGION_BYTES - 70, 70 }, { 0, REGION_BYTES },
};

/* The target sees each WRITE in its own mapping, and leaves other bytes there for a READ. */
LIFE(check_each_span)
{
    (void)target;
    static uint8_t expected[REGION_BYTES];
    uint8_t *bytes = offer(endpoint, share(kind), FULL_ACCESS, line)->addr;
    for (size_t i = 0; i < COUNT(spans); i++) {
        meet_peer(line);
        memset(bytes, GUARD, REGION_BYTES);
        memset(expected, GUARD, REGION_BYTES);
        fill_pattern(expected + spans[i].offset, spans[i].length, i);
        meet_peer(line);
        meet_peer(line);
        CHECK_EQ(memcmp(bytes, expected, REGION_BYTES), 0);
        fill_pattern(bytes + spans[i].offset, spans[i].length, 100 + i);
        meet_peer(line);
    }
}

/* Repeats a request until it has gone directly, since one whose thread is preempted does not. */
static void copy_span(const struct pair *pair, enum ibv_wr_opcode opcode, size_t i)
{
    struct request request = request_for(pair, opcode, spans[i].length);
    request.wr.wr.rdma.remote_addr += spans[i].offset;
    bool crosses_files = kind == TWO_FILES && spans[i].length == REGION_BYTES;
    long before = read_counter("direct_requests");
    WAIT_UNTIL((complete(pair, request), crosses_files || read_counter("direct_requests") > before));
}

static void check_copies(enum kind chosen)
{
    static uint8_t expected[REGION_BYTES];
    kind = chosen;
    struct neighbour neighbour = start_neighbour(defaults, FULL_ACCESS, check_each_span);
    struct pair *pair = &neighbour.pair;
    take_offer(pair, neighbour.line);
    map_target(pair);
    fail_system_calls();
    for (size_t i = 0; i < COUNT(spans); i++) {
        describe_step("span %zu", i);
        fill_pattern(pair->source->addr, spans[i].length, i);
        meet_peer(neighbour.line);
        meet_peer(neighbour.line);
        copy_span(pair, IBV_WR_RDMA_WRITE, i);
        meet_peer(neighbour.line);
        meet_peer(neighbour.line);
        copy_span(pair, IBV_WR_RDMA_READ, i);
        fill_pattern(expected, spans[i].length, 100 + i);
        CHECK_EQ(memcmp(pair->source->addr, expected, spans[i].length), 0);
    }
}

CASE(memfd_is_copied_with_no_system_call)
{
    check_copies(MEMFD);
}

CASE(posix_shared_memory_is_copied_with_no_system_call)
{
    check_copies(POSIX);
}

CASE(system_v_segment_is_copied_with_no_system_call)
{
    check_copies(SYSTEM_V);
}

CASE(each_of_a_regions_files_is_copied_with_no_system_call)
{
    check_copies(TWO_FILES);
}

LIFE(offer_the_file)
{
    (void)target;
    offer(endpoint, share_file(file, map_flags), access_flags, line);
}

/* Both processes have the file open, but only the neighbour maps it. */
static struct neighbour start_with_file(struct settings settings)
{
    file = new_file();
    struct neighbour neighbour = start_neighbour(settings, FULL_ACCESS, offer_the_file);
    take_offer(&neighbour.pair, neighbour.line);
    return neighbour;
}

static void complete_in_three_parts(const struct pair *pair, enum ibv_wr_opcode opcode, uint8_t *bytes)
{
    uint32_t key = pair->source->lkey;
    struct ibv_sge parts[] = {
        { (uintptr_t)bytes + 200, 50, key }, { (uintptr_t)bytes + 100, 11, key }, { (uintptr_t)bytes, 3, key },
    };
    struct ibv_send_wr request = request_for(pair, opcode, 0).wr, *refused;
    request.sg_list = parts;
    request.num_sge = COUNT(parts);
    CHECK_EQ(ibv_post_send(pair->requester.qp, &request, &refused), 0);
    EXPECT_COMPLETION(pair->requester.send_cq, IBV_WC_SUCCESS);
}

CASE(several_buffers_are_gathered_and_scattered)
{
    struct settings settings = defaults;
    settings.sges = 3;
    struct pair pair = start_with_file(settings).pair;
    uint8_t *sent = pair.source->addr, *back = memset(sent + 1000, GUARD, 1000), expected[1000];
    map_target(&pair);
    complete_in_three_parts(&pair, IBV_WR_RDMA_WRITE, sent);
    complete_in_three_parts(&pair, IBV_WR_RDMA_READ, back);
    memset(expected, GUARD, sizeof expected);
    memcpy(expected, sent, 3);
    memcpy(expected + 100, sent + 100, 11);
    memcpy(expected + 200, sent + 200, 50);
    CHECK_EQ(memcmp(back, expected, sizeof expected), 0);
    complete(&pair, request_for(&pair, IBV_WR_RDMA_READ, 64));
    CHECK(!memcmp(sent, expected + 200, 50) && !memcmp(sent + 50, expected + 100, 11));
    CHECK_EQ(memcmp(sent + 61, expected, 3), 0);
}

CASE(region_that_takes_no_writes_is_mapped_read_only)
{
    access_flags = IBV_ACCESS_REMOTE_READ;
    struct pair pair = start_with_file(defaults).pair;
    WAIT_UNTIL((use_steadily(&pair, IBV_WR_RDMA_READ), count_views("r--s") == 1));
    CHECK(is_untouched(pair.source->addr, MESSAGE_BYTES));
    post(&pair, request_for(&pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES));
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_REM_ACCESS_ERR);
}

static void check_not_mapped(void)
{
    struct pair pair = start_with_file(defaults).pair;
    use_steadily(&pair, IBV_WR_RDMA_WRITE);
    CHECK_EQ(count_views(""), 0);
}

CASE(private_mapping_of_a_file_is_not_mapped)
{
    map_flags = MAP_PRIVATE;
    check_not_mapped();
}

CASE(on_demand_region_is_not_mapped)
{
    access_flags |= IBV_ACCESS_ON_DEMAND;
    check_not_mapped();
}

/* The runner turns glibc's off for this case. */
CASE(requester_with_no_restartable_sequences_maps_nothing)
{
    check_not_mapped();
}

CASE(requester_keeps_its_record_lock_on_the_file)
{
    struct pair pair = start_with_file(defaults).pair;
    struct flock lock = { .l_type = F_WRLCK };
    CHECK_EQ(fcntl(file, F_SETLK, &lock), 0);
    use_steadily(&pair, IBV_WR_RDMA_WRITE);
    CHECK_EQ(fcntl(file, F_OFD_GETLK, &lock), 0);
    CHECK_EQ(lock.l_type, F_WRLCK);
}

CASE(child_of_the_requester_has_no_view)
{
    struct pair pair = start_with_file(defaults).pair;
    map_target(&pair);
    pid_t child = fork();
    if (child == 0)
        _exit(count_views(""));
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}
