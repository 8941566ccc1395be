/* `refuse io_uring|unshare|process_vm COMMAND` runs it under a seccomp filter, as some containers do. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

static void refuse(unsigned call)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = { COUNT(rules), rules };
    CHECK_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

int main(int argc, char **argv)
{
    CHECK(argc > 2);
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    if (strcmp(argv[1], "io_uring") == 0) {
        refuse(SYS_io_uring_setup);
    } else if (strcmp(argv[1], "unshare") == 0) {
        refuse(SYS_unshare);
    } else {
        CHECK_EQ(strcmp(argv[1], "process_vm"), 0);
        refuse(SYS_process_vm_readv);
        refuse(SYS_process_vm_writev);
    }
    execvp(argv[2], argv + 2);
    FAIL("cannot run %s", argv[2]);
}
