#include "sharing.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "counters.h"
#include "rendezvous.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
/* No mapping starts at its file's start, so that a wrong offset shows. */
#define OFFSET (64 * 1024)

int new_file(void)
{
    int file = memfd_create(FILE_NAME, 0);
    CHECK(file >= 0);
    return file;
}

static uint8_t *map_file(void *place, size_t length, int flags, int file)
{
    CHECK_EQ(ftruncate(file, OFFSET + REGION_BYTES), 0);
    uint8_t *bytes = mmap(place, length, READ_WRITE, flags, file, OFFSET);
    CHECK(bytes != MAP_FAILED);
    return memset(bytes, GUARD, length);
}

uint8_t *share_file(int file, int flags)
{
    return map_file(NULL, REGION_BYTES, flags, file);
}

static uint8_t *share_segment(void)
{
    int id = shmget(IPC_PRIVATE, OFFSET + REGION_BYTES, 0600);
    uint8_t *bytes = shmat(id, NULL, 0);
    CHECK_EQ(shmctl(id, IPC_RMID, NULL), 0);
    CHECK(bytes != MAP_FAILED);
    CHECK_EQ(munmap(bytes, OFFSET), 0);
    return memset(bytes + OFFSET, GUARD, REGION_BYTES);
}

uint8_t *share(enum kind kind)
{
    if (kind == SYSTEM_V)
        return share_segment();
    int file = kind == POSIX ? shm_open("/" FILE_NAME, O_RDWR | O_CREAT, 0600) : new_file();
    uint8_t *bytes = share_file(file, MAP_SHARED);
    if (kind == POSIX)
        close(file);
    if (kind == TWO_FILES)
        map_file(bytes + REGION_BYTES / 2, REGION_BYTES / 2, MAP_SHARED | MAP_FIXED, new_file());
    return bytes;
}

int count_views(const char *rights)
{
    FILE *mappings = fopen("/proc/self/maps", "r");
    CHECK(mappings);
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, mappings);)
        count += strstr(line, rights) && (strstr(line, FILE_NAME) || strstr(line, "/SYSV"));
    fclose(mappings);
    return count;
}

struct ibv_mr *offer(const struct endpoint *endpoint, void *memory, int access, int line)
{
    struct ibv_mr *mr = ibv_reg_mr(endpoint->pd, memory, REGION_BYTES, access), unused;
    CHECK(mr);
    swap_with_peer(line, mr, &unused, sizeof unused);
    return mr;
}

void take_offer(struct pair *pair, int line)
{
    swap_with_peer(line, pair->source, pair->target, sizeof *pair->target);
}

void complete(const struct pair *pair, struct request request)
{
    post(pair, request);
    EXPECT_COMPLETION(pair->requester.send_cq, IBV_WC_SUCCESS);
}

void use_steadily(const struct pair *pair, enum ibv_wr_opcode opcode)
{
    struct request request = request_for(pair, opcode, MESSAGE_BYTES);
    long enough = read_counter("direct_requests") + 1024;
    for (int i = 0; i < 1024; i++)
        complete(pair, request);
    WAIT_UNTIL((complete(pair, request), read_counter("direct_requests") >= enough));
}

void map_target(const struct pair *pair)
{
    WAIT_UNTIL((use_steadily(pair, IBV_WR_RDMA_WRITE), count_views("rw-s") != 0));
}

void fail_system_calls(void)
{
    /* With EPERM the device would give up direct access for good. */
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EFAULT),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = { COUNT(rules), rules };
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    CHECK_EQ(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter), 0);
}
