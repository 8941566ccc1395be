/* Bad memory is an error whatever the thread's signal mask, and no other fault is taken for one. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pair.h"

static void block_all_signals(void)
{
    sigset_t all;
    sigfillset(&all);
    CHECK_EQ(pthread_sigmask(SIG_SETMASK, &all, NULL), 0);
}

static void *map_page(int protection, int file)
{
    void *page = mmap(NULL, getpagesize(), protection, MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    CHECK(page != MAP_FAILED);
    return page;
}

CASE(thread_that_blocks_signals_cannot_register_bad_memory)
{
    struct ibv_pd *pd = ibv_alloc_pd(open_device(defaults.device));
    struct ibv_mr *holed = new_region(pd, FULL_ACCESS);
    void *pages[] = {
        map_page(PROT_READ, -1),
        map_page(PROT_READ | PROT_WRITE, memfd_create("empty", 0)),
        holed->addr,
    };
    CHECK_EQ(munmap(holed->addr, getpagesize()), 0);
    for (size_t i = 0; i < COUNT(pages); i++) {
        describe_step("page %zu", i);
        block_all_signals();
        CHECK_REFUSED(ibv_reg_mr(pd, pages[i], MESSAGE_BYTES, FULL_ACCESS), EFAULT);
    }
}

static void check_unmapped_source_fails(const struct pair *pair)
{
    CHECK_EQ(munmap(pair->source->addr, getpagesize()), 0);
    post(pair, request_for(pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES));
    EXPECT_COMPLETION(pair->requester.send_cq, IBV_WC_LOC_PROT_ERR);
}

CASE(thread_that_blocks_signals_from_the_start_survives_an_unmapped_buffer)
{
    block_all_signals();
    struct pair pair = connect_pair(defaults);
    check_send_arrives(&pair);
    check_unmapped_source_fails(&pair);
}

CASE(thread_that_blocks_signals_after_a_send_survives_an_unmapped_buffer)
{
    struct pair pair = connect_pair(defaults);
    check_send_arrives(&pair);
    block_all_signals();
    check_unmapped_source_fails(&pair);
}

/* The kernel does not say where such a fault was. */
CASE(address_that_no_process_can_have_is_a_local_protection_error)
{
    struct pair pair = connect_pair(defaults);
    struct ibv_mr *everything = ibv_reg_mr(pair.requester.pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND);
    CHECK(everything);
    struct request request = request_for(&pair, IBV_WR_RDMA_WRITE, MESSAGE_BYTES);
    request.sge = (struct ibv_sge){ 0x0123456789ABC000, MESSAGE_BYTES, everything->lkey };
    post(&pair, request);
    EXPECT_COMPLETION(pair.requester.send_cq, IBV_WC_LOC_PROT_ERR);
}

static struct sigaction devices_action;
static void *source_page, *own_page;

static void open_own_page(int signal)
{
    (void)signal;
    mprotect(own_page, 1, PROT_READ | PROT_WRITE);
}

/* It interrupts the device's copy, and makes a fault that reaches the device's handler first. */
static void fault_and_open_source_page(int signal)
{
    sigaction(signal, &devices_action, NULL);
    *(volatile uint8_t *)own_page = 1;
    mprotect(source_page, 1, PROT_READ);
}

CASE(programs_own_fault_during_a_copy_reaches_its_own_handler)
{
    CHECK_EQ(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = open_own_page }, NULL), 0);
    struct pair pair = connect_pair(defaults);
    own_page = map_page(PROT_NONE, -1);
    source_page = pair.source->addr;
    struct sigaction in_front = { .sa_handler = fault_and_open_source_page, .sa_flags = SA_NODEFER };
    CHECK_EQ(sigaction(SIGSEGV, &in_front, &devices_action), 0);
    CHECK_EQ(mprotect(source_page, 1, PROT_NONE), 0);
    check_send_arrives(&pair);
    CHECK_EQ(*(volatile uint8_t *)own_page, 1);
}
