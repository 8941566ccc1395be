/* What becomes of a mapped region when its key, its pages or its process goes. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rendezvous.h"
#include "sharing.h"

/* A case sets what its neighbour does once the region is mapped. */
static void (*spoil)(struct ibv_mr *mr, int file);

LIFE(offer_and_spoil)
{
    (void)target;
    int file = new_file();
    struct ibv_mr *mr = offer(endpoint, share_file(file, MAP_SHARED), FULL_ACCESS, line);
    meet_peer(line);
    spoil(mr, file);
    meet_peer(line);
}

static struct neighbour start_mapped(void (*chosen)(struct ibv_mr *mr, int file))
{
    spoil = chosen;
    struct neighbour neighbour = start_neighbour(defaults, FULL_ACCESS, offer_and_spoil);
    take_offer(&neighbour.pair, neighbour.line);
    map_target(&neighbour.pair);
    return neighbour;
}

static struct pair map_and_spoil(void (*chosen)(struct ibv_mr *mr, int file))
{
    struct neighbour neighbour = start_mapped(chosen);
    meet_peer(neighbour.line);
    meet_peer(neighbour.line);
    return neighbour.pair;
}

static void expect(const struct pair *pair, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
    post(pair, request_for(pair, opcode, MESSAGE_BYTES));
    EXPECT_COMPLETION(pair->requester.send_cq, status);
}

static void deregister(struct ibv_mr *mr, int file)
{
    (void)file;
    CHECK_EQ(ibv_dereg_mr(mr), 0);
}

CASE(view_goes_after_deregistration_though_the_requester_makes_no_call)
{
    struct pair pair = map_and_spoil(deregister);
    WAIT_UNTIL((usleep(10000), count_views("") == 0));
    expect(&pair, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
}

static void register_other_memory(struct ibv_mr *mr, int file)
{
    (void)file;
    uint8_t *bytes = mr->addr;
    CHECK(mmap(bytes, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == bytes);
    memset(bytes, GUARD, REGION_BYTES);
    CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, bytes, REGION_BYTES, 0), 0);
}

CASE(key_that_is_given_new_memory_at_the_same_address_leaves_its_old_view)
{
    struct pair pair = map_and_spoil(register_other_memory);
    expect(&pair, IBV_WR_RDMA_READ, IBV_WC_SUCCESS);
    CHECK(is_untouched(pair.source->addr, MESSAGE_BYTES));
}

static void truncate_file(struct ibv_mr *mr, int file)
{
    (void)mr;
    CHECK_EQ(ftruncate(file, 0), 0);
}

CASE(truncated_file_is_a_remote_error)
{
    struct pair pair = map_and_spoil(truncate_file);
    expect(&pair, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
}

CASE(truncated_file_is_a_remote_error_for_a_read)
{
    struct pair pair = map_and_spoil(truncate_file);
    post(&pair, request_for(&pair, IBV_WR_RDMA_READ, MESSAGE_BYTES));
    enum ibv_wc_status status = next_completion(pair.requester.send_cq).status;
    CHECK(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR);
}

CASE(unmapped_local_buffer_is_a_local_error)
{
    static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
    for (size_t i = 0; i < COUNT(opcodes); i++) {
        struct pair pair = start_mapped(NULL).pair;
        CHECK_EQ(mprotect(pair.source->addr, REGION_BYTES, PROT_NONE), 0);
        expect(&pair, opcodes[i], IBV_WC_LOC_PROT_ERR);
    }
}

CASE(first_write_after_the_targets_death_fails)
{
    defaults.timeout = 12;
    struct neighbour neighbour = start_mapped(NULL);
    CHECK_EQ(kill(neighbour.process, SIGKILL), 0);
    CHECK_EQ(waitpid(neighbour.process, NULL, 0), neighbour.process);
    expect(&neighbour.pair, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR);
    WAIT_UNTIL(count_views("") == 0);
}

static void call_exec(struct ibv_mr *mr, int file)
{
    (void)mr;
    (void)file;
    execlp("sh", "sh", "-c", "kill -STOP $$", NULL);
    FAIL("cannot run sh");
}

CASE(first_write_after_the_targets_exec_fails)
{
    defaults.timeout = 12;
    struct neighbour neighbour = start_mapped(call_exec);
    meet_peer(neighbour.line);
    CHECK_EQ(waitpid(neighbour.process, NULL, WUNTRACED), neighbour.process);
    expect(&neighbour.pair, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR);
}

static int map_flags = MAP_SHARED;

/* The stream spends nearly all of its time in its stores, so most stops come in the middle of them. */
LIFE(write_until_refused)
{
    struct ibv_mr theirs;
    struct pair pair = { .requester = *endpoint, .source = target, .target = &theirs };
    fill_pattern(target->addr, REGION_BYTES, 1);
    take_offer(&pair, line);
    if (map_flags == MAP_SHARED)
        map_target(&pair);
    else
        CHECK_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
    meet_peer(line);
    enum ibv_wc_status status;
    do
        post(&pair, request_for(&pair, IBV_WR_RDMA_WRITE, REGION_BYTES));
    while ((status = next_completion(endpoint->send_cq).status) == IBV_WC_SUCCESS);
    CHECK_EQ(status, IBV_WC_REM_ACCESS_ERR);
    meet_peer(line);
    _exit(0);
}

static void deregister_under_a_stopped_requester(void)
{
    for (int round = 0; round < 20; round++) {
        describe_step("round %d", round);
        struct neighbour neighbour = start_neighbour(defaults, FULL_ACCESS, write_until_refused);
        uint8_t *bytes = share_file(new_file(), map_flags);
        struct ibv_mr *mr = offer(&neighbour.pair.requester, bytes, FULL_ACCESS, neighbour.line);
        meet_peer(neighbour.line);
        WAIT_UNTIL(((volatile uint8_t *)bytes)[REGION_BYTES - 1] != GUARD);
        stop_neighbour(&neighbour);
        CHECK_EQ(ibv_dereg_mr(mr), 0);
        memset(bytes, GUARD, REGION_BYTES);
        resume_neighbour(&neighbour);
        meet_peer(neighbour.line);
        CHECK(is_untouched(bytes, REGION_BYTES));
        CHECK_EQ(waitpid(neighbour.process, NULL, 0), neighbour.process);
        /* The next neighbour would inherit the mapping, and take it for its view. */
        CHECK_EQ(munmap(bytes, REGION_BYTES), 0);
    }
}

CASE(requester_that_is_stopped_in_its_stores_makes_none_after_deregistration)
{
    deregister_under_a_stopped_requester();
}

/* Nobody can see whether such a process has left its core, which matters only if it has a view. */
CASE(private_memory_is_deregistered_under_a_stopped_requester_that_cannot_dump_core)
{
    map_flags = MAP_PRIVATE;
    deregister_under_a_stopped_requester();
}
